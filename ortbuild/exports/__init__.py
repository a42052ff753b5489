"""Builds in the packages of other ecosystems."""
