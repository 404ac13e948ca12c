"""Files in, plain datasets out. Nothing here imports torch."""
