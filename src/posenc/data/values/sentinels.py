"""Numbers that stand for "no reading", such as -999."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from posenc.core.notes import Note, Notes
from posenc.data.cells import Values
from posenc.data.options import Options

# Seldom real readings, so one occurrence can be enough; the low and high ones need more proof.
_NINES = (-999, -999.9, -999.99, -999.999, -9999, -9999.9, -9999.99, -99999, -99999.9, -999999)
_OTHERS = (-9999999, -999.25, -6999, -7999, -8888, -32767, -32768, -1e30, 1e20, 1e30, 9.96921e36)
_PLAIN = _NINES + _OTHERS
_LOW = (-9, -9.9, -9.99, -99, -99.9, -99.99, -200, -888, -1, -0.99)
_HIGH = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 32767, 65535)
_CONVENTIONAL = np.array(_PLAIN + _LOW + _HIGH)
_FLOAT32 = 2e-7  # a sentinel may have passed through single precision
_TAKEN = Note("Took {value:.7g} as missing in {columns:names}: {n:#cell}", flag="--keep-sentinels")


def blank_given(values: Values, options: Options) -> None:
    """Put NaN, in place, for infinities and for the numbers that `--missing` names."""
    values[np.isinf(values)] = np.nan
    for text in options.missing:
        with suppress(ValueError):  # a word
            values[values == float(text)] = np.nan


def blank_sentinels(columns: Mapping[str, Values], options: Options) -> Notes:
    """Put NaN, in place, for each sentinel that lies far outside the rest of its column."""
    if options.keep_sentinels:
        return ()
    found: dict[float, dict[str, int]] = defaultdict(dict)
    rows: dict[float, NDArray[np.bool_]] = {}
    # What is plain in one column settles a doubt in another, hence the second round.
    for _ in range(2):
        for name, values in columns.items():
            while hit := _next_sentinel(values, rows):
                sentinel, where = hit
                values[where] = np.nan
                found[sentinel][name] = int(where.sum())
                rows[sentinel] = where | rows.get(sentinel, False)
        if not found:
            break
    return tuple(
        _TAKEN.with_facts(value=value, columns=list(counts), n=sum(counts.values()))
        for value, counts in found.items()
    )


def _next_sentinel(
    values: Values, known: dict[float, NDArray[np.bool_]]
) -> tuple[float, NDArray[np.bool_]] | None:
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        near = np.abs(_CONVENTIONAL - extreme) <= _FLOAT32 * abs(extreme)
        if near.any():
            sentinel, where = float(_CONVENTIONAL[near][0]), values == extreme
            if _is_apart(sentinel, where, values[~where & ~np.isnan(values)], known.get(sentinel)):
                return sentinel, where
    return None


def _is_apart(
    sentinel: float, where: NDArray[np.bool_], rest: Values, elsewhere: NDArray[np.bool_] | None
) -> bool:
    """Whether the rows `where` are no readings. `elsewhere`: its rows in the other columns."""
    count, plain = int(where.sum()), sentinel in _PLAIN
    rest = rest[~np.isin(rest, _PLAIN + (_HIGH if sentinel > 0 else (-99, -99.9, -99.99)))]
    if not len(rest):
        return plain or (elsewhere is not None and abs(sentinel) > 9)
    low, high = rest.min(), rest.max()
    gap, span = (low - sentinel if sentinel < 0 else sentinel - high), high - low
    if gap <= 0:
        return False
    if plain and (gap > 3 * span or (count > 1 and low >= 0)):
        return True
    if elsewhere is not None:
        together = count > 1 and elsewhere[where].all()
        only_negative = sentinel < 0 <= low and (together or sentinel < -9)
        if only_negative or (abs(sentinel) > 9 and gap > span):
            return True
    edge = np.unique(rest if len(rest) < 1000 else _nearest(rest, sentinel))
    if count < (3 if abs(sentinel) < 10 else 2) or len(edge) < 4:
        return False
    # A real extreme has neighbours that thin out towards it; a sentinel has a void beside it.
    spacing = np.diff(edge[:10] if sentinel < 0 else edge[-10:]).mean()
    if gap < (3 if (edge % 1).any() else 5) * spacing:
        return False
    if sentinel > 0:
        return bool(gap > span * (1 if sentinel >= 999 else 2))  # 999 beside a full compass
    return bool(low >= 0 or gap > span * (0.5 if sentinel < -10 else 2))


def _nearest(rest: Values, sentinel: float) -> Values:
    """The 500 values nearest to the sentinel, and an even sample of the others."""
    nearest = np.partition(rest, 500)[:500] if sentinel < 0 else np.partition(rest, -500)[-500:]
    return np.concatenate((nearest, rest[:: len(rest) // 100_000 + 1]))
