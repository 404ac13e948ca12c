"""A table becomes series to forecast."""

from posenc.data.cells import Table
from posenc.data.datasets import SeriesSet
from posenc.data.options import Options
from posenc.data.steps import find_step
from posenc.data.tables.assembly import assemble
from posenc.data.tables.columns import type_columns
from posenc.data.tables.roles import find_groups
from posenc.data.tables.timeline import find_timeline
from posenc.data.tables.unpivot import unpivot


def as_series(table: Table, options: Options, notes: list[str]) -> SeriesSet:
    table = unpivot(table, options, notes)
    columns = type_columns(table, options, notes)
    timeline = find_timeline(columns, table.named, options, notes)
    if timeline is None and not options.time:
        notes.append("Found no column of times, so the rows are taken in order (--time).")
    timed = timeline.columns if timeline else ()
    groups = find_groups(
        {name: column for name, column in columns.items() if name not in timed},
        timeline.times if timeline else None,
        options,
        notes,
    )
    assembly = assemble(table.name, columns, timeline, groups, None, options, notes)
    rows = assembly.rows
    return SeriesSet(
        source=table.name,
        values=rows.values,
        times=rows.times,
        bounds=rows.bounds,
        step=find_step(rows.times, rows.bounds),
        columns=assembly.targets,
        names=groups.names,
        time_column=",".join(timed) or None,
        id_column=",".join(groups.columns) or None,
        zone="UTC" if assembly.utc else None,
        notes=tuple(notes),
        survey=assembly.survey,
    )
