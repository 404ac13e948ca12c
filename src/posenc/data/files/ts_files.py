"""The `.ts` format of the UEA and UCR classification archives."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.data.datasets import Cases
from posenc.data.names import case_names, channel_names
from posenc.data.options import Options
from posenc.data.steps import find_step
from posenc.data.values.sentinels import blank_given
from posenc.data.values.stamps import Stamps, read_stamps

_PAIR = re.compile(r"\(([^()]*),([^(),]*)\)")
_AFTER_PAIRS = re.compile(r":(?![^()]*\))")

_Channel = tuple[list[str], NDArray[np.float64]]  # its times as written, and its readings


def is_ts(head: str) -> bool:
    return bool(re.search(r"(?im)^@(problemname|timestamps|univariate|classlabel)\s", head))


def read_ts(name: str, text: Iterable[str], options: Options, notes: list[str]) -> Cases:
    stripped = enumerate(map(str.strip, text), 1)
    lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
    tags = _tags(name, lines)
    if _is_set(tags, "targetlabel"):
        raise InputError(f"{name} has regression targets. Use a file with @classLabel true.")
    cases: list[list[_Channel]] = []
    labels = []
    for number, line in lines:
        try:
            channels, label = _case(line, tags)
            width = len(cases[0]) if cases else int(tags.get("dimensions", [len(channels)])[0])
            if len(channels) != width:
                raise ValueError(f"it has {len(channels)} channels, not {width}")
        except ValueError as error:
            raise InputError(
                f"Line {number} of {name} is truncated or damaged: {error}. Mend or delete it."
            ) from None
        for _, readings in channels:
            blank_given(readings, options)
        cases.append(channels)
        labels.append(label)
    if not cases:
        raise InputError(f"{name} has no cases after @data. Download it again.")

    times = zone = None
    if _is_set(tags, "timestamps"):
        stamps = _stamps(name, cases, options, notes)
        blocks, times = _align(cases, stamps.values, notes)
        zone = "UTC" if stamps.utc else None
    else:
        blocks = [_pad([readings for _, readings in case]) for case in cases]
        if any(len({len(readings) for _, readings in case}) > 1 for case in cases):
            notes.append("Channels of one case differ in length; the shorter end as missing.")
    values = np.concatenate(blocks)
    bounds = np.cumsum([0, *map(len, blocks)])
    return Cases(
        source=name,
        values=values,
        times=times,
        bounds=bounds,
        step=None if times is None else find_step(times, bounds),
        columns=channel_names(values.shape[1]),
        names=case_names(len(cases)),
        labels=tuple(labels) if _is_set(tags, "classlabel") else None,
        time_column=None if times is None else "time",
        zone=zone,
        notes=tuple(notes),
    )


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


def _case(line: str, tags: dict[str, list[str]]) -> tuple[list[_Channel], str]:
    timed = _is_set(tags, "timestamps")
    parts = _AFTER_PAIRS.split(line) if timed else line.split(":")
    label = ""
    if _is_set(tags, "classlabel"):
        label = parts.pop().strip()
        known = {choice.lower() for choice in tags["classlabel"][1:]}
        if not parts or not label or (known and label.lower() not in known):
            raise ValueError("it does not end in one of the labels of @classLabel")
    channels = [_timed(part) if timed else ([], _readings(part.split(","))) for part in parts]
    longest = max(len(readings) for _, readings in channels)
    if not longest:
        raise ValueError("it has no readings")
    stated = tags.get("serieslength", [""])[0]
    if _is_set(tags, "equallength") and stated.isdigit() and longest < int(stated) and not label:
        raise ValueError(f"it has {longest} readings, not {stated}")
    return channels, label


def _timed(part: str) -> _Channel:
    pairs = _PAIR.findall(part)
    if _PAIR.sub("", part).strip(", "):
        raise ValueError("it holds something other than (time,value) pairs")
    return [time.strip() for time, _ in pairs], _readings([value for _, value in pairs])


def _readings(cells: list[str]) -> NDArray[np.float64]:
    if len(cells) == 1 and not cells[0].strip():
        return np.empty(0)
    return np.array([np.nan if cell.strip() in ("?", "") else float(cell) for cell in cells])


def _pad(channels: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    block = np.full((max(map(len, channels)), len(channels)), np.nan)
    for column, readings in enumerate(channels):
        block[: len(readings), column] = readings
    return block


def _stamps(name: str, cases: list[list[_Channel]], options: Options, notes: list[str]) -> Stamps:
    """The time of every reading, in the order of the file."""
    written = [time for case in cases for times, _ in case for time in times]
    try:
        stamps = Stamps(np.array(written, dtype=np.float64))
    except ValueError:
        stamps = read_stamps("time", pa.chunked_array([written]), options, notes)
    if stamps.values.dtype.kind == "m":  # times of day with no date
        stamps = Stamps(stamps.values / np.timedelta64(1, "s"))
    if (unread := ~np.isfinite(stamps.values)).any():
        raise InputError(
            f"{name} has the time {written[unread.argmax()]!r}, which cannot be read. Describe "
            "the times with --time-format."
        )
    return stamps


def _align(
    cases: list[list[_Channel]], stamps: NDArray[Any], notes: list[str]
) -> tuple[list[NDArray[np.float64]], NDArray[Any]]:
    """Put the channels of each case on the union of their times, averaging any repeats."""
    blocks, clocks, start, repeats = [], [], 0, 0
    for case in cases:
        lengths = [len(readings) for _, readings in case]
        clock, rows = np.unique(stamps[start : start + sum(lengths)], return_inverse=True)
        start += sum(lengths)
        readings = np.concatenate([readings for _, readings in case])
        seen = ~np.isnan(readings)
        cells = (rows * len(case) + np.repeat(np.arange(len(case)), lengths))[seen]
        counts = np.bincount(cells, minlength=len(clock) * len(case))
        totals = np.bincount(cells, readings[seen], minlength=len(counts))
        repeats += int((counts > 1).sum())
        blocks.append((totals / np.where(counts, counts, np.nan)).reshape(len(clock), len(case)))
        clocks.append(clock)
    if repeats:
        notes.append(f"Averaged the readings at times that repeat within a case ({repeats:,}).")
    return blocks, np.concatenate(clocks)
