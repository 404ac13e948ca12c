"""Measurements of how a model, or an encoding, treats position."""
