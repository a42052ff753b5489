"""The checks that load an archive's bindings, each from its own language."""
