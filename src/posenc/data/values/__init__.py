"""Cells become numbers and times."""
