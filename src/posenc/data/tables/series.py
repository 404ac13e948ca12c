"""A table becomes series to forecast."""

import pandas as pd

from posenc.core.notes import listed
from posenc.data.cells import Table
from posenc.data.datasets import SeriesSet
from posenc.data.names import part_of, says_date, says_season, says_time
from posenc.data.options import Options
from posenc.data.steps import find_step
from posenc.data.tables.assembly import assemble
from posenc.data.tables.columns import Columns, type_columns
from posenc.data.tables.groups import Groups, find_groups
from posenc.data.tables.targets import with_exact_targets
from posenc.data.tables.timeline import Timeline, find_timeline, unreadable
from posenc.data.tables.unpivot import unpivot
from posenc.data.values.stamps import at_midnight

_JUDGED_ROWS = 100_000


def as_series(table: Table, options: Options, notes: list[str]) -> SeriesSet:
    table = unpivot(table, options, notes)
    columns = type_columns(table, options, notes)
    options = with_exact_targets(options, columns)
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
    if timeline and not options.time and not options.repeats and _mostly_repeats(timeline, groups):
        _refuse_finer_times(timeline, columns)
        if timeline.times.dtype.kind != "M":
            notes.append(f"Kept the order of the rows instead, since {listed(timed)} repeats.")
            timeline, timed = None, ()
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


def _mostly_repeats(timeline: Timeline, groups: Groups) -> bool:
    series = 0 if groups.codes is None else groups.codes[:_JUDGED_ROWS]
    keys = pd.DataFrame({"time": timeline.times[:_JUDGED_ROWS], "series": series})
    return bool(keys.duplicated().mean() > 0.4)


def _refuse_finer_times(timeline: Timeline, columns: Columns) -> None:
    """Hours or seasons that were not understood must not be merged into days or years."""
    times = timeline.times
    if times.dtype.kind != "M" or not at_midnight(times):
        return
    yearly = (times == times.astype("M8[Y]")).all()
    for name, column in columns.items():
        part = part_of(name)
        finer = part == "hour" or (says_time(name) and not part and not says_date(name))
        finer |= bool(yearly) and (says_season(name) or part not in (None, "year"))
        if finer and name not in timeline.columns and len(column.groups()[1]) > 1:
            raise unreadable(column, 0)
