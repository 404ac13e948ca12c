"""A whole comparison: its trials, the statistics, the verdict and the run folder."""
