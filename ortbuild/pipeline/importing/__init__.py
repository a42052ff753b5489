"""Turn a package that somebody else built into an archive."""
