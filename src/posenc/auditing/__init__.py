"""The audit: forward passes that expose position bugs in a model, with no training.

- `loaders/` turns a name into a model and its example.
- `arguments` guesses the role of each argument in the example, and `probing` tries those that it
  omits. The result is an `InputSpec`.
- `runner` calls the model on a `Batch`, each time from the same state.
- `profiling` measures a `Profile`: the sizes that the model takes, its noise, whether it is causal.
- `attention/` reads how position enters each layer, and `ports/` compares a model with another.
- `checks/` holds the checks. `suite` gives each a `Context`, and gathers their `findings`.
"""
