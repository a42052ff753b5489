"""Drive CMake and Ninja, with unity batches, precompiled headers and a compiler cache."""
