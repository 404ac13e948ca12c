"""A table becomes cases to classify."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import listed
from posenc.data.cells import Table
from posenc.data.datasets import Cases
from posenc.data.names import case_names, channel_names, declined, match, says_id, says_label, stem
from posenc.data.options import Options
from posenc.data.steps import find_step
from posenc.data.tables.assembly import assemble
from posenc.data.tables.columns import Column, Columns, type_columns
from posenc.data.tables.groups import Groups, group_by
from posenc.data.tables.labels import checked_labels, guess_label, label_each
from posenc.data.tables.targets import with_exact_targets
from posenc.data.tables.timeline import find_timeline
from posenc.data.tables.wide_cases import wide_cases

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
    second = [
        str(cell).strip().removesuffix(".0")
        for cell in list(table.columns.values())[1][:3].to_pylist()
    ]
    counts = second in (["0", "1", "2"], ["1", "2", "3"])  # an id and its steps, in a long table
    return wide and not counts and 1 < len(set(labels)) <= min(len(labels) / 2, 60)


def as_cases(table: Table, options: Options, notes: list[str], *, ucr: bool = False) -> Cases:
    columns = type_columns(table, options, notes)
    if options.target != channel_names(1):  # which is what a table of one case to a row holds
        options = with_exact_targets(options, columns)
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
    return wide_cases(table.name, others, label, options, notes)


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
    if not forced and ids and len(group_by(ids).names) == ids[0].rows:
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
    groups = group_by(ids) if ids else _runs(next(iter(columns.values())).rows, times, label)
    if not options.id:
        by = listed(groups.columns) or "each change of label or restart of time"
        notes.append(f"Split the rows into {len(groups.names):,} cases by {by} (--id).")
    others = {n: c for n, c in others.items() if n not in timed and n not in groups.columns}
    codes = np.asarray(groups.codes)
    if label is None and not options.label:
        spare = [c for name, c in others.items() if name not in options.target]
        label = guess_label(
            [c for c in spare if label_each(c, codes) is not None], len(groups.names)
        )
    labels = None
    if label is not None:
        labels = label_each(label, codes)
        if labels is None:
            raise InputError(
                f"The label in {label.name!r} changes within a case. Name the columns that tell "
                "the cases apart with --id, or another column with --label."
            )
    del others
    assembly = assemble(
        table.name, columns, timeline, groups, label.name if label else None, options, notes
    )
    rows = assembly.rows
    return Cases(
        source=table.name,
        values=rows.values,
        times=rows.times if timeline else None,
        bounds=rows.bounds,
        step=find_step(rows.times, rows.bounds) if timeline else None,
        columns=assembly.targets,
        names=groups.names,
        labels=checked_labels(labels, label, groups.names, options, notes),
        time_column=",".join(timed) or None,
        id_column=",".join(groups.columns) or None,
        zone="UTC" if assembly.utc else None,
        notes=tuple(notes),
        survey=assembly.survey,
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
        leads = name == next(iter(columns)) and len(columns) > _FEWEST_STEPS_ACROSS
        if hinted and leads and len(names) == len(codes):
            return [column]  # one row for each case
        if len(names) > len(codes) / 2 or not (hinted or (in_blocks and len(names) > 1)):
            continue
        if not hinted and len(columns) > _FEWEST_STEPS_ACROSS and (not named or label is None):
            continue  # more likely the sorted labels of a table with one row for each case
        if hinted or label is None or label_each(label, codes) is not None:
            best.append((hinted, len(names), column))
    return [max(best, key=lambda found: found[:2])[2]] if best else []


def _runs(rows: int, times: NDArray[Any] | None, label: Column | None) -> Groups:
    starts = np.zeros(rows, dtype=bool)
    if times is not None:
        starts[1:] |= times[1:] < times[:-1]
    if label is not None:
        starts[1:] |= np.diff(label.groups()[0]) != 0
    return Groups(starts.cumsum().astype(np.int32), case_names(int(starts.sum()) + 1))
