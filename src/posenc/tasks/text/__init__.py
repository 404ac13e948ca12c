"""Text: the next byte, from those before it."""
