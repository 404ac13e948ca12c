"""Columns of text that hold dates, times of day or both."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from posenc.data.cells import Cells, blank_missing, encode, probe, to_array
from posenc.data.options import Options
from posenc.data.values.dates import read_dates, readings
from posenc.errors import InputError

_ZONE = r"\s*(?P<zone>[a-z]{1,5}|[a-z]+/[a-z_/]+)?\s*(?P<offset>[+-]\d{1,2}(?::?\d\d)?)?"
_SPELT = (
    r"^(?P<date>.*?)(?:^|[t\s,_@:-]+)(?P<hour>\d{1,2})[:.h時时](?P<minute>\d\d)"
    r"(?:[:.分](?P<second>\d\d)秒?(?:[.,:](?P<fraction>\d+))?)?分?\s*(?:(?P<half>[ap])\.?\s?m\.?)?"
    rf"{_ZONE}(?P<year>\s\d{{4}})?\s*(?:\(.*\)|\[.*\]|(?:-|to|bis)\s.*)?$"
)
_COMPACT = (
    r"^(?P<date>\d{8}|\S+[-/.]\d+|.*\d{4},?)[t\s:_](?P<hour>\d{1,2})(?:(?P<minute>\d\d)"
    r"(?:(?P<second>\d\d)(?:\.(?P<fraction>\d+))?)?)?\s*(?:(?P<half>[ap])m)?"
    rf"{_ZONE}(?P<year>)$"
)
_PATTERNS = {pattern: re.compile(pattern) for pattern in (_SPELT, _COMPACT)}
_HOURS_EAST = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "mez": 1}
_HOURS_EAST |= {"cest": 2, "mesz": 2, "eet": 2, "eest": 3, "aest": 10, "aedt": 11, "nzst": 12}
_HOURS_EAST |= {"nzdt": 13, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6}
_HOURS_EAST |= {"pst": -8, "pdt": -7}
DAY = np.timedelta64(86_400_000_000, "us")


@dataclass(frozen=True)
class Stamps:
    values: NDArray[Any]  # datetime64, or timedelta64 for times of day; NaT where there is none
    utc: bool = False  # they had offsets and were converted


def time_kind(cell: str) -> str | None:
    """`date` for a date with or without a time of day, `clock` for only the time of day."""
    text = " ".join(cell.lower().replace("\u2013", "-").split())
    if len(text) > 80:
        return None
    if any(readings(text)):
        return "date"
    for pattern in _PATTERNS.values():
        if parts := pattern.match(text):
            if not parts["date"]:
                return "clock"
            if any(readings(parts["date"] + (parts["year"] or ""))):
                return "date"
    return "date" if re.fullmatch(r"\d{4}[-/](\d\d|\d{4})", text) else None


def column_kind(cells: Cells) -> str | None:
    if pa.types.is_timestamp(cells.type):
        return "date"
    if pa.types.is_duration(cells.type):
        return "clock"
    seen = {cell for cell in probe(cells, 100) if isinstance(cell, str) and re.search(r"\d", cell)}
    kinds = [time_kind(cell) for cell in seen]
    if not seen or kinds.count(None) > len(kinds) / 2 or _lacks_year(seen):
        return None
    # 18.05.00 is a date as well, but a column of such times has others that are not.
    dotted = all(re.fullmatch(r"\s*\d\d?\.\d\d\.\d\d\s*", cell) for cell in seen)
    return "clock" if kinds.count("clock") > len(kinds) * (0.05 if dotted else 0.5) else "date"


def _lacks_year(seen: set[str]) -> bool:
    """`Jan-05` is a month of 2005, unless the numbers run on as the days of a month do."""
    found = [re.fullmatch(r"\s*([^\W\d]+)\W+(\d\d?)\s*", cell) for cell in seen]
    pairs = [(match[1], int(match[2])) for match in found if match]
    if len(pairs) < len(found) or not all(1 <= number <= 31 for _, number in pairs):
        return False
    months, numbers = (len(set(side)) for side in zip(*pairs, strict=True))
    return numbers > 26 or (numbers > months and 1 < months < 12) or (months == 1 and numbers > 1)


def read_stamps(name: str, cells: Cells, options: Options, notes: list[str]) -> Stamps:
    if pa.types.is_duration(cells.type):
        return Stamps(to_array(cells, "m8[us]"))
    if pa.types.is_timestamp(cells.type):
        return _typed(name, cells, notes)
    clock_only = column_kind(cells) == "clock"
    text = blank_missing(cells)
    if options.time_format and "%" in options.time_format and not clock_only:
        return _formatted(text, options.time_format)
    if (iso := iso_type(probe(text))) is not None:
        try:
            return _typed(name, text.cast(iso), notes)
        except pa.ArrowInvalid:
            pass
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2013", "-")
    return _spelt(name, pc.utf8_lower(text), clock_only, options, notes)


def iso_type(sample: list[str]) -> Any:
    """The Arrow type that reads ISO 8601 times like these with nothing lost, if one does."""
    midnights = all(re.match(r".{10}[T ]00:00(:00(\.0+)?)?[+-]", cell) for cell in sample)
    for unit, zone in (("us", None), ("us", "UTC"), ("ns", None), ("ns", "UTC")):
        try:
            pa.array(sample, pa.string()).cast(pa.timestamp(unit, zone))
        except pa.ArrowInvalid:
            continue
        return None if zone and midnights else pa.timestamp(unit, zone)
    return None


def _typed(name: str, cells: Cells, notes: list[str]) -> Stamps:
    values = to_array(cells, "M8[ns]" if cells.type.unit == "ns" else "M8[us]")
    if cells.type.unit == "ns" and not (values.view(np.int64)[~np.isnat(values)] % 1000).any():
        values = values.astype("M8[us]")
    if cells.type.tz in (None, "UTC"):
        return Stamps(values, cells.type.tz is not None)
    return _in_utc(name, to_array(pc.local_timestamp(cells), values.dtype), values, notes)


def _in_utc(name: str, local: NDArray[Any], utc: NDArray[Any], notes: list[str]) -> Stamps:
    seen = ~np.isnat(local)
    if at_midnight(local[seen]) and (local != utc)[seen].any():
        # In UTC, Monday's reading would fall on Sunday and January's in December.
        notes.append(f"Kept the local dates in {name!r}, since every time is midnight there.")
        return Stamps(local)
    return Stamps(utc, utc=True)


def at_midnight(times: NDArray[Any]) -> bool:
    return not any((part > part.astype("M8[D]")).any() for part in (times[:1000], times))


def _formatted(text: Cells, pattern: str) -> Stamps:
    zoned = "%z" in pattern.lower()
    try:
        times = pd.to_datetime(text.to_pandas(), format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {pattern!r} is not valid: {error}") from None
    return Stamps(times.dt.tz_localize(None).to_numpy("M8[us]", copy=True), zoned)


def _spelt(name: str, text: Cells, clock_only: bool, options: Options, notes: list[str]) -> Stamps:
    sample = [cell for cell in probe(text) if clock_only or not any(readings(cell))]
    pattern = max(_PATTERNS, key=lambda p: sum(bool(_PATTERNS[p].match(s)) for s in sample))
    found = pc.extract_regex(text, pattern)
    part = {key: pc.struct_field(found, key) for key in _PATTERNS[pattern].groupindex}
    timed = to_array(found.is_valid(), bool)
    clock = _clock(part)
    east = _offsets(name, part, clock, notes)
    if clock_only:
        return Stamps(np.where(timed, clock, np.timedelta64("NaT", "us")))

    # What splits into a time and no date, such as 10.03.04, is all date.
    timed &= to_array(pc.not_equal(part["date"], "").fill_null(False), bool)
    dates = pc.binary_join_element_wise(part["date"], part["year"], "")
    codes, texts = encode(pc.if_else(pa.array(timed), dates, text))
    days = read_dates(name, texts, options.date_order, notes)[codes]
    local = days + np.where(timed, clock, np.timedelta64(0, "us"))
    zoned = timed & ~np.isnan(east)
    if not zoned.any():
        return Stamps(local)
    if (bare := ~zoned & ~np.isnat(local)).any() and np.nanmax(np.abs(east)):
        raise InputError(
            f"Some times in {name!r} have an offset from UTC and some, such as "
            f"{text[int(bare.argmax())].as_py()!r}, have none. Write them all one way."
        )
    return _in_utc(name, local, local - np.where(zoned, east, 0).astype("m8[m]"), notes)


def _number(digits: Cells) -> NDArray[np.float64]:
    return to_array(pc.utf8_lpad(digits.fill_null(""), 1, "0").cast(pa.float64()), np.float64)


def _clock(part: dict[str, Cells]) -> NDArray[np.timedelta64]:
    hour, minute, second = (_number(part[key]) for key in ("hour", "minute", "second"))
    codes, halves = encode(part["half"])
    for code, half in enumerate(halves):
        if half:
            rows = (codes == code) & (hour <= 12)
            hour[rows] = hour[rows] % 12 + 12 * (half == "p")
    micro = _number(pc.utf8_slice_codeunits(pc.utf8_rpad(part["fraction"], 6, "0"), 0, 6))
    clock = (((hour * 60 + minute) * 60 + second) * 1e6 + micro).astype("m8[us]")
    dated = to_array(pc.not_equal(part["date"], "").fill_null(False), bool)
    clock[(minute > 59) | (second > 60) | (dated & (hour > 24))] = np.timedelta64("NaT", "us")
    return clock


def _offsets(
    name: str, part: dict[str, Cells], clock: NDArray[Any], notes: list[str]
) -> NDArray[np.float64]:
    """Minutes east of UTC; NaN where the time does not say."""
    codes, offsets = encode(part["offset"])
    east = np.array([_minutes(offset) for offset in offsets])[codes]
    if len(offsets) > 2:  # in 00:00-01:00, what looks like an offset is the end of the interval
        lengths = (-east - clock / np.timedelta64(1, "m")) % 1440
        if np.nanmax(east) <= 0 and np.nanmin(lengths) == np.nanmax(lengths):
            return np.full(len(east), np.nan)
    codes, zones = encode(part["zone"])
    named = set(zones) - {"", "h", "uhr", "hrs"}
    # One name alone can be unclear (CST) and changes no distance between the times.
    if named <= {"z", "utc", "gmt"} or (len(named) > 1 and named <= set(_HOURS_EAST)):
        by_name = np.array([60 * _HOURS_EAST.get(zone, np.nan) for zone in zones])[codes]
        return np.where(np.isnan(east), by_name, east)
    if np.isnan(east).all():
        shown = ", ".join(sorted(named)).upper()
        notes.append(f"Kept the times in {name!r} as written, in {shown} (--timezone).")
    return east


def _minutes(offset: str) -> float:
    digits = offset[1:].replace(":", "")
    if not digits:
        return np.nan
    hours, minutes = (digits, "0") if len(digits) <= 2 else (digits[:-2], digits[-2:])
    return (int(hours) * 60 + int(minutes)) * (-1 if offset[0] == "-" else 1)
