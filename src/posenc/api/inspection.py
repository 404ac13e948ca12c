"""What the reader found in some data, and what a comparison would make of it."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.api.sources import beside
from posenc.core.errors import InputError
from posenc.data.datasets import Cases, Dataset, SeriesSet, Survey, Text
from posenc.data.reading import read
from posenc.data.seasons import find_seasons
from posenc.data.tables.surveys import span_of, survey_numbers
from posenc.study.forecast.plan import grid_pieces
from posenc.study.planning import preview
from posenc.study.spacing import is_uneven, strides

_MOST_NAMES = 100


def inspect(data: Any = None, **reading: Any) -> dict[str, Any]:
    """Describe `data` as a JSON document. `reading` goes to `posenc.read`."""
    dataset = read(data, **reading)
    settings, obstacle = None, None
    try:
        if isinstance(dataset, Cases) and (test := beside(data)):
            settings = preview(dataset, read(test, **reading)) | {"test": test.name}
        else:
            settings = preview(dataset)
    except InputError as error:
        obstacle = str(error)
    return {
        "source": dataset.source,
        **_describe(dataset),
        "notes": list(dataset.notes),
        "settings": settings,
        "obstacle": obstacle,
    }


def _describe(dataset: Dataset) -> dict[str, Any]:
    if isinstance(dataset, Text):
        text = dataset.content.decode()
        lines = text.count("\n") + (not text.endswith("\n"))
        return {
            "task": "text",
            **asdict(Survey(lines, None, None, {})),
            "bytes": len(dataset.content),
            "characters": len(text),
        }
    if isinstance(dataset, Cases):
        labels = dataset.labels
        return {
            "task": "classify",
            **_table(dataset),
            "cases": len(dataset.names),
            "classes": None if labels is None else dict(sorted(Counter(labels).items())),
        }
    apart = strides(dataset.times, dataset.bounds, dataset.step)
    whole = np.stack((dataset.bounds[:-1], dataset.bounds[1:]), axis=1)
    return {
        "task": "forecast",
        **_table(dataset),
        "time": dataset.time_column,
        "zone": dataset.zone,
        "series": len(dataset.names),
        "names": [name for name in dataset.names[:_MOST_NAMES] if dataset.id_column],
        "gaps": _gaps(dataset, apart),
        "seasons": list(find_seasons(grid_pieces(dataset, whole, apart), dataset.step.cycles())),
    }


def _table(dataset: SeriesSet | Cases) -> dict[str, Any]:
    survey = dataset.survey
    if survey is None:
        numbers = zip(dataset.columns, dataset.values.T, strict=True)
        columns = {name: survey_numbers(values, "target") for name, values in numbers}
        survey = Survey(len(dataset.values), *span_of(dataset.times), columns)
    lengths = np.diff(dataset.bounds)
    return {
        **asdict(survey),
        "id": dataset.id_column,
        "step": None if dataset.step is None else str(dataset.step),
        "lengths": {"min": int(lengths.min()), "max": int(lengths.max())},
    }


def _gaps(dataset: SeriesSet, apart: NDArray[np.float64]) -> dict[str, Any]:
    """A gap leaves room for at least one more reading."""
    absent = np.rint(apart[apart >= 1.5]) - 1
    longest = None
    if len(absent):
        end = int(apart.argmax())
        start, stop = span_of(dataset.times[end - 1 : end + 1])
        longest = {"start": start, "end": stop, "missing_steps": int(absent.max())}
    return {
        "count": len(absent),
        "missing_steps": int(absent.sum()),
        "uneven_share": float(is_uneven(apart).mean()),
        "longest": longest,
    }
