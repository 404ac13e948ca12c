"""The `.ts` format of the UEA, UCR and Monash archives of cases."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note, Noted, Notes
from posenc.data.datasets import Cases, Role
from posenc.data.files.inputs import InputFile, damaged_line
from posenc.data.names import case_names, channel_names
from posenc.data.options import Options
from posenc.data.steps import find_step
from posenc.data.values.numbers import is_number
from posenc.data.values.sentinels import blank_given
from posenc.data.values.times import Timeline, read_times

TS_TAGS = r"(?im)^@(problemname|timestamps|univariate|classlabel)\s"
_PAIR = re.compile(r"\(([^()]*),([^(),]*)\)")
_AFTER_PAIRS = re.compile(r":(?![^()]*\))")

_Channel = tuple[list[str], NDArray[np.float64]]  # its times as written, and its readings


def read_ts(file: InputFile, options: Options) -> Noted[Cases]:
    options.refuse_rows(file.name)
    with file.text() as text:
        return _read_cases(file.name, text, options)


def _read_cases(name: str, text: Iterable[str], options: Options) -> Noted[Cases]:
    stripped = enumerate(map(str.strip, text), 1)
    lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    tags = _tags(name, lines)
    cases: list[list[_Channel]] = []
    labels, misfits = [], []
    for number, line in lines:
        try:
            channels, label = _case(line, tags)
            width = len(cases[0]) if cases else int(tags.get("dimensions", [len(channels)])[0])
            if len(channels) != width:
                raise ValueError(f"it has {len(channels)} channels, not {width}")
        except ValueError as error:
            raise damaged_line(name, number, error) from None
        for _, readings in channels:
            blank_given(readings, options)
        cases.append(channels)
        labels.append(label)
        if _stated_length(tags) not in (None, max(len(readings) for _, readings in channels)):
            misfits.append(number)
    if not cases:
        raise InputError(f"{name} has no cases after @data. Download it again.")

    times = zone = None
    notes: Notes = ()
    if _is_set(tags, "timestamps"):
        timeline = _times(name, cases, options)
        values, times, bounds, repeats = _align(cases, timeline.times)
        zone, notes = "UTC" if timeline.utc else None, timeline.notes
        if repeats:
            template = "Averaged the readings at times that repeat within a case ({count:,})"
            notes += (Note(template, count=repeats),)
    else:
        blocks = [_pad([readings for _, readings in case]) for case in cases]
        values, bounds = np.concatenate(blocks), np.cumsum([0, *map(len, blocks)])
        if any(len({len(readings) for _, readings in case}) > 1 for case in cases):
            notes = (Note("Channels of one case differ in length; the shorter end as missing"),)
    if misfits:
        template = "Kept {count:#case} whose length is not the {stated} of @seriesLength, first in "
        facts = {"count": len(misfits), "stated": _stated_length(tags), "line": misfits[0]}
        notes += (Note(template + "line {line}").with_facts(**facts),)
    columns = channel_names(values.shape[1])
    roles: dict[str, Role] = {} if times is None else {"time": "time"}
    return Cases(
        source=name,
        values=values,
        times=times,
        bounds=bounds,
        step=None if times is None else find_step(times, bounds),
        columns=columns,
        names=case_names(len(cases)),
        labels=tuple(labels) if any(labels) else None,
        continuous=_is_set(tags, "targetlabel"),
        roles=roles | dict.fromkeys(columns, "target"),
        time_column=None if times is None else "time",
        zone=zone,
    ), notes


def _tags(name: str, lines: Iterator[tuple[int, str]]) -> dict[str, list[str]]:
    tags: dict[str, list[str]] = {}
    for _, line in lines:
        tag, *words = line.split()
        if tag.lower() == "@data":
            return tags
        if words:
            tags[tag.lower().lstrip("@")] = words
    raise InputError(f"{name} has no @data line, as a .ts file must. For prose, add --task text.")


def _is_set(tags: dict[str, list[str]], tag: str) -> bool:
    return tags.get(tag, [""])[0].lower() == "true"


def _stated_length(tags: dict[str, list[str]]) -> int | None:
    stated, equal = tags.get("serieslength", [""])[0], tags.get("equallength", ["true"])[0]
    return int(stated) if stated.isdecimal() and equal.lower() == "true" else None


def _case(line: str, tags: dict[str, list[str]]) -> tuple[list[_Channel], str]:
    timed = _is_set(tags, "timestamps")
    parts = _AFTER_PAIRS.split(line) if timed else line.split(":")
    label = ""
    if _is_set(tags, "targetlabel"):
        label = parts.pop().strip()
        if not parts or not is_number(label):
            raise ValueError("it does not end in a number, as @targetLabel says")
    elif _is_set(tags, "classlabel"):
        label = parts.pop().strip()
        known = tags["classlabel"][1:]
        if label not in known:
            label = next((choice for choice in known if choice.lower() == label.lower()), label)
        if not parts or not label or (known and label not in known):
            raise ValueError("it does not end in one of the labels of @classLabel")
    channels = [_timed(part) if timed else ([], readings_of(part.split(","))) for part in parts]
    longest = max(len(readings) for _, readings in channels)
    if not longest:
        raise ValueError("it has no readings")
    if (stated := _stated_length(tags)) and longest < stated and not label:
        raise ValueError(f"it has {longest} readings, not {stated}")
    return channels, label


def _timed(part: str) -> _Channel:
    pairs = _PAIR.findall(part)
    if _PAIR.sub("", part).strip(", "):
        raise ValueError("it holds something other than (time,value) pairs")
    return [time.strip() for time, _ in pairs], readings_of([value for _, value in pairs])


def readings_of(cells: list[str]) -> NDArray[np.float64]:
    if len(cells) == 1 and not cells[0].strip():
        return np.empty(0)
    return np.array([np.nan if cell.strip() in ("?", "") else float(cell) for cell in cells])


def _pad(channels: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    block = np.full((max(map(len, channels)), len(channels)), np.nan)
    for column, readings in enumerate(channels):
        block[: len(readings), column] = readings
    return block


def _times(name: str, cases: list[list[_Channel]], options: Options) -> Timeline:
    """The time of every reading, in the order of the file."""
    written = [time for case in cases for times, _ in case for time in times]
    try:
        timeline = Timeline(np.array(written, dtype=np.float64), ("time",))
    except ValueError:
        timeline = read_times("time", pa.chunked_array([written]), options)
    if timeline.times.dtype.kind == "m":  # times of day with no date
        timeline = replace(timeline, times=timeline.times / np.timedelta64(1, "s"))
    if (unread := ~np.isfinite(timeline.times)).any():
        raise InputError(
            f"{name} has the time {written[unread.argmax()]!r}, which cannot be read. Describe "
            "the times with --time-format."
        )
    return timeline


def _align(
    cases: list[list[_Channel]], times: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[Any], NDArray[np.int64], int]:
    """Each case's channels on the union of their times: values, times, bounds and repeats."""
    channels = [readings for case in cases for _, readings in case]
    width = len(cases[0])
    case, channel = np.divmod(np.arange(len(channels)).repeat(list(map(len, channels))), width)
    grouped = pd.Series(np.concatenate(channels)).groupby([case, times, channel])
    table = grouped.mean().unstack().reindex(columns=range(width))
    case, times = (table.index.get_level_values(level).to_numpy() for level in (0, 1))
    bounds = np.searchsorted(case, np.arange(len(cases) + 1))
    return np.array(table, order="C"), times.copy(), bounds, int((grouped.count() > 1).sum())
