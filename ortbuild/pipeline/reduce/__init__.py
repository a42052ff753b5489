"""Builds with only what some models need."""
