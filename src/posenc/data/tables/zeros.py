"""`--fill zero`: the steps that a table of sales leaves out were steps with no sale."""

from dataclasses import replace

import numpy as np

from posenc.core.errors import InputError
from posenc.core.notes import Note, Noted
from posenc.data.datasets import SeriesSet
from posenc.data.limits import check_shape
from posenc.data.steps import find_step, wall_clock

_MOST_FILLED = 50_000_000  # cells


def with_zeros(data: SeriesSet) -> Noted[SeriesSet]:
    """From each series' first row to the last reading of any. Later rows are yet to come."""
    zone = data.step.zone
    step = replace(find_step(wall_clock(data.times, zone), data.bounds, shortest=True), zone=zone)
    first, lengths = data.times.min(), np.diff(data.bounds)
    steps = step.count(data.times, first)
    places = np.rint(steps).astype(np.int64)
    if (between := np.abs(steps - places) > 0.1).any():
        raise InputError(
            f"--fill zero needs times on a grid, and {data.times[between.argmax()]} lies between "
            f"two steps of {step}. Cut the times to days or hours, and add --repeats sum."
        )
    now = places[~np.isnan(data.values).all(axis=1)].max(initial=0)
    starts, ends = places[data.bounds[:-1]], np.maximum(places[data.bounds[1:] - 1], now)
    sizes = ends - starts + 1
    bounds = np.append(0, sizes.cumsum())
    check_shape(f"With zeros at steps of {step}, {data.source}", bounds[-1], 1, _MOST_FILLED)
    source = np.full(bounds[-1], -1)  # the row that each step had
    source[places + (bounds[:-1] - starts).repeat(lengths)] = np.arange(len(places))
    since = np.arange(bounds[-1]) - bounds[:-1].repeat(sizes)
    times = step.after(data.times[data.bounds[:-1]].repeat(sizes), since)
    values = np.where(source[:, None] < 0, np.nan, data.values[source])
    empty = np.isnan(values) & (since + starts.repeat(sizes) <= now)[:, None]
    values[empty] = 0
    before = np.maximum.accumulate(source)
    others = {name: column[before] for name, column in data.others.items()}
    times = np.where(source < 0, times, data.times[source]).astype(data.times.dtype)
    note = Note("Filled {count:#reading} with 0, at steps of {step}", count=empty.sum(), step=step)
    return replace(data, values=values, times=times, bounds=bounds, step=step, others=others), (
        note,
    )
