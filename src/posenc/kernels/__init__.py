"""The arithmetic under the encodings."""
