"""Matplotlib figures, each laid out to be read at the width of a phone."""
