"""Cases that come one to a row, of a table or of an array."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.data.datasets import Cases
from posenc.data.names import channel_names, declined, listed, match, says_counter, says_id
from posenc.data.options import Options
from posenc.data.tables.columns import Column, Columns
from posenc.data.tables.groups import group_by
from posenc.data.tables.labels import checked_labels, guess_label, label_each, numbered
from posenc.data.tables.targets import named_targets
from posenc.data.values.sentinels import blank_sentinels
from posenc.errors import InputError


def wide_cases(
    source: str, columns: Columns, label: Column | None, options: Options, notes: list[str]
) -> Cases:
    """One row for each case, and one column for each step."""
    if not columns:
        raise InputError(f"{source} has labels but no readings. Check --separator.")
    ordered = list(columns.values())
    rows = ordered[0].rows
    ids = [] if declined(options.id, columns) else match(options.id, columns)
    first = ordered[0]
    if not options.id and len(first.groups()[1]) == rows:
        counts = first.numbers is not None and (np.diff(first.numbers) == 1).all() and rows > 2
        keyed = says_id(first.name) or (says_counter(first.name) and counts)
        ids = [first.name] if first.kind != "number" or keyed else []
    ordered = [column for column in ordered if column.name not in ids]
    if label is None and not options.label and ordered:
        # Among whole-numbered readings, only a column of text stands out as the label.
        stands_out = not ordered[len(ordered) // 2].is_whole()
        ends = [ordered[0], ordered[-1]] if stands_out else []
        label = guess_label([*(c for c in ordered if c.kind == "text"), *ends], rows)
        # A few rows of a UCR file are too few for their labels to repeat.
        if label is None and ends and ends[0].name == "0" and ends[0].is_whole():
            label = ends[0] if np.any(np.asarray(ends[0].numbers)) or rows == 1 else None
    if options.target and list(options.target) != list(channel_names(1)):
        ordered = [columns[name] for name in named_targets(columns, columns, options)]
    steps = [c.numbers for c in ordered if c.numbers is not None and c is not label]
    if len(steps) < 2:
        raise InputError(
            f"{source} has no cases that can be told apart. Name the column that says which case "
            "a row belongs to with --id, or save one row for each case."
        )
    notes.append(f"Took each row as a case and {len(steps):,} columns as its steps (--layout).")
    if unused := [c.name for c in ordered if c.numbers is None and c is not label]:
        notes.append(f"Did not use {listed(unused)}, which hold no numbers.")
    names, labels = numbered(rows), None
    if ids:
        groups = group_by([columns[name] for name in ids])
        names = tuple(groups.names[code] for code in np.asarray(groups.codes))
    if label is not None:
        labels = checked_labels(
            label_each(label, np.arange(rows, dtype=np.int32)), label, names, options, notes
        )
    cases = stack_cases(source, np.stack(steps, axis=1)[:, :, None], labels, options, notes)
    return replace(cases, names=names, id_column=",".join(ids) or None)


def cases_of_array(array: NDArray[Any], labels: Any, options: Options, notes: list[str]) -> Cases:
    """Cases from `(cases, steps)`, `(cases, channels, steps)` or `(cases, steps, channels)`."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "iufb" or not array.size:
        raise InputError(
            f"An array of {array.dtype} with shape {array.shape} is not a set of cases. Pass "
            "numbers in the shape (cases, steps) or (cases, channels, steps)."
        )
    if labels is not None:
        labels = np.asarray(labels)
        if labels.shape != array.shape[:1]:
            raise InputError(
                f"There are {len(array)} cases but the labels have shape {labels.shape}. Pass one "
                "label for each case."
            )
        labels = tuple(f"{x:.15g}" if isinstance(x, float) else str(x) for x in labels.tolist())
    if array.ndim == 2:
        array = array[:, :, None]
    else:
        last = options.layout == "across" if options.layout else array.shape[2] >= array.shape[1]
        array = array.transpose(0, 2, 1) if last else array
        if options.layout is None:
            axes = "channels, steps" if last else "steps, channels"
            notes.append(f"Took the axes of the array as (cases, {axes}) (--layout).")
    return stack_cases("array", np.array(array, np.float64, order="C"), labels, options, notes)


def stack_cases(
    source: str,
    block: NDArray[np.float64],
    labels: tuple[str, ...] | None,
    options: Options,
    notes: list[str],
) -> Cases:
    """Cases from `(cases, steps, channels)`, without the NaN that pads the shorter ones."""
    block[np.isinf(block)] = np.nan
    channels = channel_names(block.shape[2])
    flat = block.reshape(-1, len(channels))
    blank_sentinels({name: flat[:, n] for n, name in enumerate(channels)}, options, notes)
    seen = np.asarray(~np.isnan(block).all(axis=2))
    if not seen.any(axis=1).all():
        raise InputError(
            f"Case {seen.any(axis=1).argmin() + 1} of {source} has no readings. Delete it."
        )
    lengths = block.shape[1] - seen[:, ::-1].argmax(axis=1)
    if lengths.min() < block.shape[1]:
        flat = block[np.arange(block.shape[1]) < lengths[:, None]]
        notes.append("Took missing values at the end of a case as padding.")
    bounds = np.concatenate(([0], lengths.cumsum()))
    names = numbered(len(block))
    return Cases(source, flat, None, bounds, None, channels, names, labels, notes=tuple(notes))
