"""Choose an encoding for a DataFrame, then forecast with it."""

import numpy as np
import pandas as pd

import posenc

# Two months of hourly load, with a morning and an evening peak.
times = pd.date_range("2025-01-01", periods=24 * 60, freq="h")
hour = times.hour.to_numpy()
peaks = 20 * np.exp(-((hour - 8) ** 2) / 4) + 35 * np.exp(-((hour - 19) ** 2) / 8)
noise = np.random.default_rng(0).normal(0, 2, len(times))
frame = pd.DataFrame({"time": times, "load": 50 + peaks + noise})

run = posenc.compare(frame, ["sinusoidal", "rotary"], horizon=6)
print(run.verdict.text)
print(run.predict(frame).to_string(index=False))
print(f"Report: {run.path / 'report.html'}")
