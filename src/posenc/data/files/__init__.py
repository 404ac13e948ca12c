"""Each format becomes a table of cells."""
