"""Attention with an encoding, its cache and masks, and the reference transformer."""
