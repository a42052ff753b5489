"""Find, probe and describe compilers."""
