"""A table or an array becomes cases to classify."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.data.cells import Table
from posenc.data.columns import Column, Columns, type_columns
from posenc.data.datasets import Cases
from posenc.data.names import declined, listed, match, says_counter, says_id, says_label, stem
from posenc.data.options import Options
from posenc.data.ordering import put_in_order, to_utc
from posenc.data.roles import Groups, default_targets, group_by, named_targets
from posenc.data.sentinels import blank_sentinels
from posenc.data.steps import find_step
from posenc.data.surveys import take_survey
from posenc.data.timeline import find_timeline
from posenc.data.ts_files import channel_names
from posenc.errors import InputError

_FEWEST_STEPS_ACROSS = 8


def is_ucr(table: Table, file_name: str) -> bool:
    """Whether a table is in the UCR archive's form: no header, a label and then the readings."""
    if table.named or len(table.columns) < 3:
        return False
    first = next(iter(table.columns.values()))
    labels = [str(cell).strip() for cell in first[:5000].to_pylist()]
    if not all(re.fullmatch(r"-?\d{1,3}(\.0*)?|-?\d\.\d+e\+0[012]", label) for label in labels):
        return False
    if re.search(r"_(TRAIN|TEST)\b", file_name, re.I):
        return True
    wide = len(table.columns) > _FEWEST_STEPS_ACROSS and file_name.lower().endswith(".tsv")
    return wide and 1 < len(set(labels)) <= min(len(labels) / 2, 60)


def as_cases(table: Table, options: Options, notes: list[str], *, ucr: bool = False) -> Cases:
    columns = type_columns(table, options, notes)
    label = None
    if options.label and not declined([options.label], columns):
        label = columns[match([options.label], columns)[0]]
    elif not options.label:
        named = [
            c for name, c in columns.items() if says_label(name) and name not in options.target
        ]
        label = next(iter(columns.values())) if ucr else next(iter(named), None)
    others = {name: column for name, column in columns.items() if column is not label}
    across = options.layout == "across" or (ucr and options.layout is None and not options.id)
    if not across and (cases := _down(table, columns, others, label, options, notes)):
        return cases
    return _across(table.name, others, label, options, notes)


def _down(
    table: Table,
    columns: Columns,
    others: Columns,
    label: Column | None,
    options: Options,
    notes: list[str],
) -> Cases | None:
    """A long table, with one row for each step of each case; None if this is not one."""
    ids = [] if declined(options.id, columns) else [columns[n] for n in match(options.id, columns)]
    if not options.id:
        ids = _guess_id(others, label, table.named)
    forced = options.layout == "down" or bool(options.time)
    if not forced and ids and len(group_by(ids).names) == len(ids[0]):
        return None
    numeric = sum(column.kind == "number" for column in others.values())
    if not forced and not ids and (numeric >= _FEWEST_STEPS_ACROSS or not table.named):
        return None
    found: list[str] = []
    claimed = replace(options, id=tuple(c.name for c in ids), label=label.name if label else None)
    timeline = find_timeline(columns, table.named, claimed, found)
    if not forced and not ids and timeline is None:
        return None
    notes += found
    times, timed = (timeline.times, timeline.columns) if timeline else (None, ())
    groups = group_by(ids) if ids else _runs(len(next(iter(columns.values()))), times, label)
    if not options.id:
        by = listed(groups.columns) or "each change of label or restart of time"
        notes.append(f"Split the rows into {len(groups.names):,} cases by {by} (--id).")
    others = {n: c for n, c in others.items() if n not in timed and n not in groups.columns}
    codes = np.asarray(groups.codes)
    if label is None and not options.label:
        spare = [c for name, c in others.items() if name not in options.target]
        label = _guess_label(
            [c for c in spare if _one_each(c, codes) is not None], len(groups.names)
        )
    labels = None
    if label is not None:
        others.pop(label.name, None)
        if (labels := _one_each(label, codes)) is None:
            raise InputError(
                f"The label in {label.name!r} changes within a case. Name the columns that tell "
                "the cases apart with --id, or another column with --label."
            )
    if options.timezone and timeline and not timeline.utc:
        times = to_utc(timeline.times, groups, options.timezone, notes)
    blank_sentinels(
        {n: c.numbers for n, c in others.items() if c.numbers is not None}, options, notes
    )
    targets = named_targets(columns, others, options)
    targets = targets or default_targets(table.name, others, times, groups, notes)
    roles = dict.fromkeys(timed, "time") | dict.fromkeys(groups.columns, "id")
    roles |= dict.fromkeys(targets, "target") | ({label.name: "label"} if label else {})
    survey = take_survey(columns, times, roles)
    rows = put_in_order([columns[name] for name in targets], times, groups, options, notes)
    return Cases(
        source=table.name,
        values=rows.values,
        times=rows.times if timeline else None,
        bounds=rows.bounds,
        step=find_step(rows.times, rows.bounds) if timeline else None,
        columns=tuple(targets),
        names=groups.names,
        labels=_checked(labels, label, groups.names, options, notes),
        id_column=",".join(groups.columns) or None,
        notes=tuple(notes),
        survey=survey,
    )


def _guess_id(columns: Columns, label: Column | None, named: bool) -> list[Column]:
    """The column that cuts the rows into the most cases, each with one label."""
    best: list[tuple[bool, int, Column]] = []
    for name, column in list(columns.items())[:_FEWEST_STEPS_ACROSS] + list(columns.items())[-2:]:
        if column.kind != "text" and not column.is_whole():
            continue
        codes, names = column.groups()
        hinted = says_id(name) or stem(name) in ("sample", "trial", "recording")
        in_blocks = (codes[1:] != codes[:-1]).sum() == len(names) - 1
        if hinted and len(names) == len(codes) and name == next(iter(columns)):
            if len(columns) > _FEWEST_STEPS_ACROSS:
                return [column]  # one row for each case
        if len(names) > len(codes) / 2 or not (hinted or (in_blocks and len(names) > 1)):
            continue
        if not hinted and len(columns) > _FEWEST_STEPS_ACROSS and (not named or label is None):
            continue  # more likely the sorted labels of a table with one row for each case
        if hinted or label is None or _one_each(label, codes) is not None:
            best.append((hinted, len(names), column))
    return [max(best, key=lambda found: found[:2])[2]] if best else []


def _runs(rows: int, times: NDArray[Any] | None, label: Column | None) -> Groups:
    starts = np.zeros(rows, dtype=bool)
    if times is not None:
        starts[1:] |= times[1:] < times[:-1]
    if label is not None:
        starts[1:] |= np.diff(label.groups()[0]) != 0
    return Groups(starts.cumsum().astype(np.int32), _numbered(int(starts.sum()) + 1))


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(number + 1) for number in range(count))


def _one_each(column: Column, cases: NDArray[np.int32]) -> list[str] | None:
    """The value of each case, if the column has but one for each; it may be written only once."""
    codes, texts = column.groups()
    written = codes != texts.index("") if "" in texts else slice(None)
    each = np.full(cases.max() + 1, -1)
    each[cases[written]] = codes[written]
    if (each[cases[written]] != codes[written]).any():
        return None
    return [texts[code] if code >= 0 else "" for code in each]


def _guess_label(columns: Sequence[Column], cases: int) -> Column | None:
    """The first column, of text if there is one, with a few values that repeat."""
    for column in sorted(columns, key=lambda column: column.kind != "text"):
        if column.kind == "text" or column.is_whole():
            if 1 < len(column.groups()[1]) <= max(cases / 2, 2):
                return column
    return None


def _checked(
    labels: Sequence[str] | None,
    column: Column | None,
    names: Sequence[str],
    options: Options,
    notes: list[str],
) -> tuple[str, ...] | None:
    if labels is None or column is None or not any(labels):
        return None
    if "" in labels:
        raise InputError(
            f"Case {names[labels.index('')]!r} has no label in {column.name!r}. Label or delete "
            "it, or add --label none to read the cases without labels."
        )
    if not options.label:
        notes.append(f"Took the labels from column {column.name!r} (--label).")
    return tuple(labels)


def _across(
    source: str, columns: Columns, label: Column | None, options: Options, notes: list[str]
) -> Cases:
    """One row for each case, and one column for each step."""
    if not columns:
        raise InputError(f"{source} has labels but no readings. Check --separator.")
    ordered = list(columns.values())
    rows = len(ordered[0])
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
        label = _guess_label([*(c for c in ordered if c.kind == "text"), *ends], rows)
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
    names, labels = _numbered(rows), None
    if ids:
        groups = group_by([columns[name] for name in ids])
        names = tuple(groups.names[code] for code in np.asarray(groups.codes))
    if label is not None:
        labels = _checked(
            _one_each(label, np.arange(rows, dtype=np.int32)), label, names, options, notes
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
    seen = ~np.isnan(block).all(axis=2)
    if not seen.any(axis=1).all():
        raise InputError(
            f"Case {seen.any(axis=1).argmin() + 1} of {source} has no readings. Delete it."
        )
    lengths = block.shape[1] - seen[:, ::-1].argmax(axis=1)
    if lengths.min() < block.shape[1]:
        flat = block[np.arange(block.shape[1]) < lengths[:, None]]
        notes.append("Took missing values at the end of a case as padding.")
    bounds = np.concatenate(([0], lengths.cumsum()))
    names = _numbered(len(block))
    return Cases(source, flat, None, bounds, None, channels, names, labels, notes=tuple(notes))
