"""Manifests: which release of a host application loads which build."""
