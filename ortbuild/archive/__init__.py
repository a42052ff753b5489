"""Lay out, write and read the archive of a build."""
