"""A table becomes a dataset: its times, series, labels and readings."""
