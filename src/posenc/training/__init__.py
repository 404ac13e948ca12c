"""One trial: build, fit and evaluate; and the workers that run many."""
