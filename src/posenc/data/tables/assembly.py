"""The last steps for any long table: choose the readings, record them, and put them in order."""

from dataclasses import dataclass

from posenc.core.errors import InputError
from posenc.core.notes import listed
from posenc.data.datasets import Survey
from posenc.data.options import Options
from posenc.data.tables.columns import Columns, keep_as_spelt
from posenc.data.tables.groups import Groups
from posenc.data.tables.ordering import Ordered, put_in_order, to_utc
from posenc.data.tables.surveys import take_survey
from posenc.data.tables.targets import default_targets, named_targets
from posenc.data.tables.timeline import Timeline
from posenc.data.values.sentinels import blank_sentinels


@dataclass(frozen=True)
class Assembly:
    rows: Ordered
    targets: tuple[str, ...]
    utc: bool
    survey: Survey


def assemble(
    source: str,
    columns: Columns,
    timeline: Timeline | None,
    groups: Groups,
    label: str | None,
    options: Options,
    notes: list[str],
) -> Assembly:
    """`columns` is emptied on the way, so that no column is held twice."""
    roles = dict.fromkeys(groups.columns, "id") | ({label: "label"} if label else {})
    keep_as_spelt(roles, columns, notes)
    for name in roles:
        if slips := columns[name].respelt:
            notes.append(
                f"Took {listed(slips)} in {name!r} for {listed(dict.fromkeys(slips.values()))}."
            )
    times, utc = None, False
    if timeline is not None:
        times, utc = timeline.times, timeline.utc
        roles |= dict.fromkeys(timeline.columns, "time")
        if options.timezone and not utc:
            times, utc = to_utc(times, groups, options.timezone, notes), True
    others = {name: column for name, column in columns.items() if name not in roles}
    numbers = {name: c.numbers for name, c in others.items() if c.numbers is not None}
    blank_sentinels(numbers, options, notes)
    targets = named_targets(columns, others, options)
    foreign = timeline.foreign if timeline else ()
    if strays := [name for name in targets if name in foreign]:
        raise InputError(f"{listed(strays)} has its own column of times. Name that with --time.")
    targets = targets or default_targets(source, others, times, groups, foreign, notes)
    survey = take_survey(columns, times, roles | dict.fromkeys(targets, "target"))
    chosen = [columns[name] for name in targets]
    for holder in (columns, others, numbers):
        holder.clear()
    return Assembly(
        put_in_order(chosen, times, groups, options, notes), tuple(targets), utc, survey
    )
