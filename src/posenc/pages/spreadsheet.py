"""Tables as CSV that a spreadsheet opens as data."""

from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_inert)
    for name in safe.select_dtypes(exclude=["number", "datetime", "datetimetz"]):
        safe[name] = safe[name].map(_inert)
    return safe.to_csv(index=False, float_format="%.15g", lineterminator="\n")


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str) or _is_number(cell):
        return cell
    runs = cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)
    return "'" + cell if runs else cell


def _is_number(cell: str) -> bool:
    """A label such as -1 is no formula."""
    return cell.removeprefix("-").replace(".", "", 1).isdecimal()
