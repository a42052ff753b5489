"""Fetch, check, unpack and patch the sources that a Plan pins."""
