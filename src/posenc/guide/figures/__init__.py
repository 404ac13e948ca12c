"""The figures that only the guide shows."""
