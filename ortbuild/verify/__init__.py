"""Run a finished archive."""
