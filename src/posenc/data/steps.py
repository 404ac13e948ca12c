"""The usual distance between readings, and times measured in it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

_UNITS = {"week": 604800, "day": 86400, "hour": 3600, "minute": 60, "second": 1}
_YEAR = 365.2425 * _UNITS["day"]
_MOST_JUDGED = 500_000
_SECOND, _DAY, _MONTH = np.timedelta64(1, "s"), np.timedelta64(1, "D"), np.timedelta64(1, "M")


@dataclass(frozen=True)
class Step:
    """The usual distance between readings. As text it is `15 minutes`, `1 month` and so on.

    Attributes:
        unit: `"numbers"` where the times are not dates. Months and business days differ in
            length, so they are units of their own.
        size: How many of the unit.
    """

    unit: Literal["seconds", "months", "business days", "numbers"]
    size: float

    def count(self, times: NDArray[Any], origin: Any) -> NDArray[np.float64]:
        """How many steps after `origin` (one time, or one for each) the `(rows,)` times lie."""
        if self.unit == "seconds":
            passed = (times - origin) / _SECOND
        elif self.unit == "months":
            passed = (times.astype("M8[M]") - origin.astype("M8[M]")).astype(np.float64)
        elif self.unit == "business days":
            passed = np.busday_count(origin.astype("M8[D]"), times.astype("M8[D]"))
        else:
            passed = times - origin
        return np.asarray(passed / self.size, dtype=np.float64)

    def after(self, time: Any, steps: NDArray[np.int64]) -> NDArray[Any]:
        """The times that lie `(rows,)` `steps` after `time` (one time, or one for each)."""
        distance = steps * self.size
        if self.unit == "numbers":
            return np.asarray(time + distance)
        if self.unit == "seconds":
            if float(self.size).is_integer():
                return np.asarray(time + distance.astype("m8[s]"))
            return np.asarray(time + np.rint(distance * 1e9).astype("m8[ns]"))
        day, whole = time.astype("M8[D]"), distance.astype(np.int64)
        if self.unit == "business days":
            return np.asarray(np.busday_offset(day, whole, roll="backward") + (time - day))
        month = time.astype("M8[M]")
        later = month + whole * _MONTH
        month_end = (later + _MONTH).astype("M8[D]") - _DAY
        same_day = np.minimum(later.astype("M8[D]") + (day - month), month_end)
        was_month_end = (day + _DAY).astype("M8[M]") != month
        return np.asarray(np.where(was_month_end, month_end, same_day) + (time - day))

    def cycles(self) -> tuple[int, ...]:
        """The calendar's cycles (hour, day, week, year) in steps, shortest first."""
        periods = {
            "seconds": (_UNITS["hour"], _UNITS["day"], _UNITS["week"], _YEAR),
            "months": (12,),
            "business days": (5, 261),
            "numbers": (),
        }[self.unit]
        return tuple(round(p / self.size) for p in periods if p >= 2 * self.size)

    def __str__(self) -> str:
        if self.unit == "numbers":
            return f"{self.size:g}"
        size, unit = self.size, self.unit.removesuffix("s")
        if self.unit == "seconds":
            unit = next((name for name, n in _UNITS.items() if size % n == 0), "second")
            size /= _UNITS[unit]
        return f"{size:g} {unit}{'' if size == 1 else 's'}"


def find_step(times: NDArray[Any], bounds: NDArray[np.int64]) -> Step:
    """The step of series stored end to end: the median distance between neighbours."""
    rows = np.arange(min(len(times), _MOST_JUDGED))[1:]
    if len(times) > _MOST_JUDGED:
        rows = np.random.default_rng(0).integers(1, len(times), _MOST_JUDGED)
    rows = rows[~np.isin(rows, bounds)]
    before, after = times[rows - 1], times[rows]

    def usual(distances: NDArray[Any]) -> float:
        return float(np.quantile(distances, 0.5, method="lower")) if len(distances) else 1.0

    if times.dtype.kind != "M":
        # 0.3 - 0.2 is not 0.1, and the error would add up over many steps.
        return Step("numbers", float(f"{usual(after - before):.9g}"))
    distances = (after - before) / _SECOND
    seconds = usual(distances)
    if seconds >= 28 * _UNITS["day"]:
        months = (after.astype("M8[M]") - before.astype("M8[M]")).astype(np.int64)
        same_day = after - after.astype("M8[M]") == before - before.astype("M8[M]")
        month_end = (after.astype("M8[D]") + _DAY).astype("M8[M]") != after.astype("M8[M]")
        if months.all() and (np.ptp(distances) or same_day.all() or month_end.all()):
            return Step("months", usual(months))
    daily = seconds == _UNITS["day"] and distances.min() > seconds / 2
    if daily and distances.max() > 2 * seconds and np.is_busday(times.astype("M8[D]")).all():
        return Step("business days", 1)
    return Step("seconds", seconds)
