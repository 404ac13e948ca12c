"""The audit: forward passes that expose position bugs in a model, with no training.

`arguments`, `batches` and `outputs` translate between a model's own conventions and one batch-first
form. `subject` makes the calls and measures their noise. Each other module asks one question.
"""
