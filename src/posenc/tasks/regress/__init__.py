"""Regression: one number for a whole sequence. Cases are dealt and batched as for classes."""
