"""Whole workflows, each made of several stages."""
