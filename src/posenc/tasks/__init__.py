"""Forecasting, classification and text: a folder each, and one registry. No torch loads here."""
