"""The audit: forward passes that expose position bugs in a model, with no training.

- `names`, `masks`, `arguments`, `batches` and `outputs` translate between a model's own
  conventions and one batch-first form.
- `subject` makes the calls and measures their noise; `state` puts the model back after each, and
  `modes` watches or alters the operations inside one.
- `clocks`, `codes`, `frequencies` and `decoding` find what a model has: arguments for positions,
  position codes, stored frequencies and a cache.
- `questions/` holds the checks. `running` gives each an `Inquiry`, and gathers their `findings`.
- `factories` builds the model that the command line names.
"""
