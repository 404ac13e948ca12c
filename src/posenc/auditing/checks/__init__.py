"""The checks, one a file: each a function from a `Context` to a `Finding`."""
