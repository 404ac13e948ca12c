"""Periods at which a series comes back to where it was."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import fft

_MOST_ROWS = 200_000
_FEWEST_CYCLES = 3
_CALENDAR_DIP = 0.9
_UNHINTED_DIP = 0.5
_DEEPEST_CALENDAR_DIP = 0.45
_DEEPEST_DIP = 0.1
_CHANCE = 2.0  # over n cycles, a random walk dips by up to about this over the root of n


def find_seasons(pieces: Iterable[NDArray[np.floating]], cycles: Iterable[int]) -> tuple[int, ...]:
    """Likely seasons of evenly spaced `pieces`, `(rows,)` each and NaN where missing.

    A season is a lag across which the readings change clearly less than across shorter lags.
    The calendar's `cycles` are tried first. Any other lag needs a much deeper dip, since among
    so many some dip by chance. So does a lag of which the data holds only a few cycles.
    """
    curves = [curve for piece in pieces if len(curve := variogram(piece[-_MOST_ROWS:]))]
    if not curves:
        return ()
    change = np.zeros(max(map(len, curves)))
    counted = np.zeros_like(change)
    for curve in curves:
        change[: len(curve)] += curve
        counted[: len(curve)] += 1
    change /= counted

    cycles_seen = _FEWEST_CYCLES * len(change) / np.arange(len(change)).clip(min=1)
    beyond_chance = 1 - _CHANCE / np.sqrt(cycles_seen)
    hinted = beyond_chance.clip(_DEEPEST_CALENDAR_DIP, _CALENDAR_DIP)
    found: list[int] = []
    for cycle in cycles:
        # Only multiples of the shorter season are a fair comparison for a longer one.
        stride = found[-1] if found else 1
        shorter = change[stride:cycle:stride]
        if cycle < len(change) and len(shorter) and change[cycle] < hinted[cycle] * shorter.max():
            found.append(cycle)
    if found:
        return tuple(found)
    dips = change < beyond_chance.clip(_DEEPEST_DIP, _UNHINTED_DIP) * np.maximum.accumulate(change)
    if not dips.any():
        return ()
    first = int(dips.argmax())
    return (first + int(change[first : first + first // 2 + 1].argmin()),)


def variogram(piece: NDArray[np.floating]) -> NDArray[np.float64]:
    """Mean squared change by lag, over the variance, after the linear trend is taken out."""
    seen = ~np.isnan(piece)
    lags = len(piece) // _FEWEST_CYCLES + 1
    if seen.sum() < 4 * _FEWEST_CYCLES:
        return np.empty(0)
    rows = np.flatnonzero(seen)
    x = np.zeros(len(piece))
    readings = (piece[seen] - piece[seen].min()) / (np.ptp(piece[seen]) or 1)
    x[seen] = readings - np.polynomial.Polynomial.fit(rows, readings, 1)(rows)
    if x[seen].std() <= 1e-6 * readings.std() or not readings.any():
        return np.empty(0)
    x /= x[seen].std()
    size = fft.next_fast_len(len(x) + lags)
    present, value, square = (fft.rfft(part, size) for part in (seen.astype(float), x, x * x))
    pairs = fft.irfft(np.abs(present) ** 2, size)[:lags]
    total = fft.irfft(2 * (present.conj() * square).real - 2 * np.abs(value) ** 2, size)[:lags]
    known = np.flatnonzero(pairs > 0.5)
    return np.interp(np.arange(lags), known, np.maximum(total[known], 0) / pairs[known])
