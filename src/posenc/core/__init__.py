"""Errors, argument checks, positions, frequencies and timestamps: what every layer may use."""
