"""One family of encodings a file, and the registry that names them."""
