"""From the name that `posenc audit` is given to a model and its example: one loader a file."""
