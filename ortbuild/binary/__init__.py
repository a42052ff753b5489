"""Read compiled files into facts."""
