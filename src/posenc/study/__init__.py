"""Tasks, trials, statistics, the verdict and the run folder."""
