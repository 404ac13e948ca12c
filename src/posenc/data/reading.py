"""One reader for every command."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import as_file, files
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from posenc.data.charsets import find_charset, open_text
from posenc.data.datasets import Cases, Dataset, SeriesSet, Text
from posenc.data.sources import opened
from posenc.data.steps import find_step
from posenc.data.ts_files import channel_names, read_ts
from posenc.errors import InputError, unknown

TaskName = Literal["forecast", "classify", "text"]


def read(
    data: Any = None,
    *,
    task: TaskName | None = None,
    target: str | Sequence[str] | None = None,
    time: str | None = None,
    id: str | None = None,
    label: str | None = None,
) -> Dataset:
    """Read a CSV file or a DataFrame; without `data`, the bundled temperatures."""
    if data is None:
        with as_file(files("posenc.data") / "nyc_temperatures.csv.gz") as path:
            demo = read(path, task=task, target=target, time=time, id=id)
        return replace(demo, source="New York airport temperatures")
    if isinstance(data, Dataset):
        return data
    if isinstance(data, pd.DataFrame):
        frame = data.reset_index() if isinstance(data.index, pd.DatetimeIndex) else data
        source = "DataFrame"
    else:
        with opened(data) as file, open_text(file, find_charset(file, None, [])) as text:
            if task == "text" or file.suffix in (".txt", ".md"):
                return Text(file.name, text.read().encode())
            if file.suffix == ".ts":
                return read_ts(file.name, text)
            if file.suffix == ".tsv" and task != "forecast":
                return _wide(file.name, np.loadtxt(text, ndmin=2))
        frame, source = _load(data), Path(data).name
    targets = [target] if isinstance(target, str) else list(target or ())
    if label or task == "classify":
        return _long(frame.rename(columns=str), source, targets, time, id, label)
    return _as_series(frame.rename(columns=str), source, targets, time, id)


def _load(path: str | PathLike[str]) -> pd.DataFrame:
    try:
        return pd.read_csv(path)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as CSV ({error}). Save it as CSV.") from None


def _as_series(
    frame: pd.DataFrame, source: str, targets: list[str], time: str | None, id: str | None
) -> SeriesSet:
    for name in (*targets, time, id):
        if name is not None and name not in frame:
            raise unknown("column", name, frame.columns)
    numeric = [name for name in frame.select_dtypes("number") if name not in (time, id)]
    others = [name for name in frame.columns if name not in numeric and name != id]
    time = time or next((name for name in others if _times(frame[name][:20]) is not None), None)
    stamps = None if time is None else _times(frame[time])
    if time is not None and stamps is None:
        raise InputError(f"Not every row of {time!r} holds a time. Write them as 2024-01-31 18:00.")
    notes = []
    if stamps is not None and id is None and stamps.duplicated().any():
        unique = (n for n in others if not frame.duplicated([n, str(time)]).any())
        id = next(unique, None)
        notes.append(f"Took {id!r} as the name of each series (--id).")
    codes, names = pd.factorize(frame[id].astype(str)) if id else (np.zeros(len(frame), int), [""])
    zoned = stamps is not None and isinstance(stamps.dtype, pd.DatetimeTZDtype)
    if stamps is None:
        times = frame.groupby(codes).cumcount().to_numpy()
    else:
        times = (stamps.dt.tz_convert(None) if zoned else stamps).to_numpy()
    if pd.DataFrame({"series": codes, "time": times}).duplicated().any():
        raise InputError(f"Times repeat in {time!r}. Name the column of the series with --id.")
    for name in targets:
        if name not in numeric:
            raise InputError(f"Column {name!r} is not numeric. Choose another with --target.")
    columns = targets or [name for name in numeric if frame[name].nunique() > 1] or numeric
    if not columns:
        raise InputError(f"{source} has no numeric column to forecast. Check its separator.")
    order = np.lexsort((times, codes))
    bounds = np.concatenate(([0], np.bincount(codes).cumsum()))
    values = frame[columns].to_numpy(np.float64, na_value=np.nan)[order]
    values[np.isinf(values)] = np.nan
    return SeriesSet(
        source=source,
        values=values,
        times=times[order],
        bounds=bounds,
        step=find_step(times[order], bounds),
        columns=tuple(columns),
        names=tuple(names),
        time_column=time,
        id_column=id,
        zone="UTC" if zoned else None,
        notes=tuple(notes),
    )


def _times(column: "pd.Series[Any]") -> "pd.Series[Any] | None":
    if column.dtype.kind not in "iuf":
        column = pd.to_datetime(column, format="ISO8601", errors="coerce")
    return None if column.isna().any() else column


def _wide(name: str, rows: Any) -> Cases:
    count, length = len(rows), rows.shape[1] - 1
    names = tuple(str(n + 1) for n in range(count))
    labels = tuple(f"{label:g}" for label in rows[:, 0])
    values, bounds = rows[:, 1:].reshape(-1, 1), np.arange(count + 1) * length
    return Cases(name, values, None, bounds, None, channel_names(1), names, labels)


def _long(
    frame: pd.DataFrame,
    source: str,
    targets: list[str],
    time: str | None,
    id: str | None,
    label: str | None,
) -> Cases:
    label = label or next((n for n in ("label", "class") if n in frame), None)
    id = id or str(frame.columns[0])
    time = time or next((n for n in ("time", "t", "step") if n in frame), None)
    labels = tuple(frame.groupby(id, sort=False)[label].first().astype(str)) if label else None
    s = _as_series(frame.drop(columns=[label] if label else []), source, targets, time, id)
    times, step = (s.times, s.step) if s.time_column else (None, None)
    return Cases(source, s.values, times, s.bounds, step, s.columns, s.names, labels, id)
