"""One reader for each format of library, program and object file."""
