"""Forecasting: the next readings of a series, from those before them."""
