"""JSON records that each hold a whole series become one record for each reading."""

from collections.abc import Iterator
from typing import Any

from posenc.data.names import mentions_time, named_for_id, named_for_time
from posenc.data.values.numbers import is_number
from posenc.data.values.times import time_kind

Record = dict[str, Any]

JUDGED_RECORDS = 20

_DEEPEST = 4
_FEWEST_READINGS = 8  # a shorter list of numbers is a place, a colour or the like
_EARLIEST_UNIX_TIME = 1e8


def flat(record: Record, prefix: str = "", depth: int = _DEEPEST) -> Record:
    """Nested keys become `a.b`."""
    found = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            found.update(flat(value, f"{prefix}{key}.", depth - 1))
        else:
            found[prefix + key] = value
    return found


def readings_in(record: Any, number: int = 1, depth: int = _DEEPEST) -> list[Record]:
    """Each with the record's own values, or else its `number`. Empty if it holds no series."""
    if not isinstance(record, dict) or not depth:
        return []
    cells = flat(record)
    lists = {key: value for key, value in cells.items() if isinstance(value, list) and value}
    own = {key: value for key, value in cells.items() if not isinstance(value, list | dict)}
    rows = max((_dated(items, depth) for items in lists.values()), key=len, default=[])
    if not rows:
        own.pop("start", None)  # GluonTS keeps the frequency elsewhere, so this dates nothing
        if "target" in lists or not _is_dated(own):
            rows = _side_by_side(dict(_columns(lists)))
    if not rows:
        return []
    own = {f"series {key}" if key in rows[0] else key: value for key, value in own.items()}
    named = any(map(named_for_id, own)) or any(isinstance(value, str) for value in own.values())
    if depth == _DEEPEST and (not named or ("step" in rows[0] and not any(map(named_for_id, own)))):
        own["series"] = str(number)
    return [own | row for row in rows]


def readings_each(records: list[Any]) -> float:
    """How many readings a record holds, by the first few."""
    head = records[:JUDGED_RECORDS]
    return sum(len(readings_in(record)) for record in head) / max(len(head), 1)


def _dated(items: list[Any], depth: int) -> list[Record]:
    """Records with a time, or pairs of a time and a value, in the list or further down."""
    if all(isinstance(item, list) and len(item) == 2 for item in items) and _is_time(items[0][0]):
        return [{"time": time, "value": value} for time, value in items]
    if not all(isinstance(item, dict) for item in items):
        return []
    deeper = [row for item in items for row in readings_in(item, depth=depth - 1)]
    first = flat(items[0])
    measured = any(not _is_time(value) and is_number(str(value)) for value in first.values())
    return deeper or (items if measured and _is_dated(first) else [])


def _columns(lists: dict[str, list[Any]]) -> Iterator[tuple[str, list[Any]]]:
    for key, items in lists.items():
        if all(isinstance(item, list) and len(item) > len(items) for item in items):
            yield from ((f"{key} {number}", item) for number, item in enumerate(items, 1))
        elif not isinstance(items[0], list | dict):
            yield key, items


def _side_by_side(columns: dict[str, list[Any]]) -> list[Record]:
    """The longest lists as columns. Those that go on past a `target` are cut to it."""
    sizes = [len(items) for items in columns.values() if not isinstance(items[0], str)]
    size = len(columns["target"]) if "target" in columns else max(sizes, default=0)
    if size < (1 if "target" in columns else _FEWEST_READINGS):
        return []
    columns = {key: items for key, items in columns.items() if len(items) >= size}
    if not _is_dated({key: items[0] for key, items in columns.items()}):
        columns["step"] = list(range(size))
    return [{key: items[step] for key, items in columns.items()} for step in range(size)]


def _is_dated(record: Record) -> bool:
    return any(
        _is_time(value) and (isinstance(value, str) or mentions_time(key))
        for key, value in record.items()
    ) or any(map(named_for_time, record))


def _is_time(value: Any) -> bool:
    if isinstance(value, str):
        return time_kind(value) == "date"
    return isinstance(value, int | float) and value > _EARLIEST_UNIX_TIME
