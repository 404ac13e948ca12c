"""A table becomes series to forecast."""

import pandas as pd

from posenc.core.notes import Note, Noted
from posenc.data.cells import Table
from posenc.data.datasets import SeriesSet
from posenc.data.names import named_for_date, named_for_season, named_for_time, part_of
from posenc.data.options import Options
from posenc.data.tables.assembly import assemble
from posenc.data.tables.columns import Columns, repair_notes, type_columns
from posenc.data.tables.groups import Groups, find_groups
from posenc.data.tables.targets import with_exact_targets
from posenc.data.tables.timeline import find_timeline, unreadable
from posenc.data.tables.unpivot import unpivot
from posenc.data.values.times import Timeline, at_midnight

_JUDGED_ROWS = 100_000
_UNTIMED = Note("Found no column of times, so the rows are taken in order", flag="--time")


def as_series(table: Table, options: Options) -> Noted[SeriesSet]:
    table, notes = unpivot(table, options)
    if not table.named and len(table.columns) == len(options.target) == 1:  # it can be no other
        table.columns[options.target[0]] = table.columns.popitem()[1]
    columns = type_columns(table, options)
    aside = {name: columns.pop(name) for name in table.aside}
    options = with_exact_targets(options, columns)
    timeline = find_timeline(columns, table.named, options)
    times, timed = (timeline.times, timeline.columns) if timeline else (None, ())
    untimed = {name: column for name, column in columns.items() if name not in timed}
    groups = find_groups(untimed, times, options, table.origin)
    del untimed
    for name in groups.columns:
        columns[name].take_as_key()
    notes += repair_notes((columns | aside).values())
    if timeline is None and not options.time:
        notes += (_UNTIMED,)
    notes += (timeline.notes if timeline else ()) + groups.notes
    if timeline and timeline.kept is not None:
        for column in aside.values():
            column.keep(timeline.kept)
    if timeline and not options.time and not options.repeats and _mostly_repeats(timeline, groups):
        _refuse_finer_times(timeline, columns)
        if timeline.times.dtype.kind != "M":
            template = "Kept the order of the rows instead, since {columns:names} repeats"
            timeline, notes = None, (*notes, Note(template, columns=timed))
    series, on_rows = assemble(table.name, columns, aside, timeline, groups, None, options)
    return series, notes + on_rows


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
        finer = part == "hour" or (named_for_time(name) and not part and not named_for_date(name))
        finer |= bool(yearly) and (named_for_season(name) or part not in (None, "year"))
        if finer and name not in timeline.columns and len(column.groups()[1]) > 1:
            raise unreadable(column, 0)
