"""A table becomes series to forecast."""

from posenc.data.cells import Table
from posenc.data.columns import type_columns
from posenc.data.datasets import SeriesSet
from posenc.data.options import Options
from posenc.data.ordering import put_in_order, to_utc
from posenc.data.roles import default_targets, find_groups, named_targets
from posenc.data.sentinels import blank_sentinels
from posenc.data.steps import find_step
from posenc.data.surveys import take_survey
from posenc.data.timeline import find_timeline
from posenc.data.unpivot import unpivot


def as_series(table: Table, options: Options, notes: list[str]) -> SeriesSet:
    table = unpivot(table, options, notes)
    columns = type_columns(table, options, notes)
    timeline = find_timeline(columns, table.named, options, notes)
    times, timed, utc = (
        (timeline.times, timeline.columns, timeline.utc) if timeline else (None, (), False)
    )
    del timeline
    if times is None and not options.time:
        notes.append("Found no column of times, so the rows are taken in order (--time).")
    others = {name: column for name, column in columns.items() if name not in timed}
    groups = find_groups(others, times, options, notes)
    others = {name: column for name, column in others.items() if name not in groups.columns}
    if options.timezone and times is not None and not utc:
        times, utc = to_utc(times, groups, options.timezone, notes), True

    blank_sentinels(
        {n: c.numbers for n, c in others.items() if c.numbers is not None}, options, notes
    )
    targets = named_targets(columns, others, options)
    targets = targets or default_targets(table.name, others, times, groups, notes)
    roles = dict.fromkeys(timed, "time") | dict.fromkeys(groups.columns, "id")
    survey = take_survey(columns, times, roles | dict.fromkeys(targets, "target"))
    chosen = [columns[name] for name in targets]
    del columns, others
    rows = put_in_order(chosen, times, groups, options, notes)
    return SeriesSet(
        source=table.name,
        values=rows.values,
        times=rows.times,
        bounds=rows.bounds,
        step=find_step(rows.times, rows.bounds),
        columns=tuple(targets),
        names=groups.names,
        time_column=",".join(timed) or None,
        id_column=",".join(groups.columns) or None,
        zone="UTC" if utc else None,
        notes=tuple(notes),
        survey=survey,
    )
