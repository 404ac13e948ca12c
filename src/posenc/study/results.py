"""What a comparison found. `results.json` is these classes, written out."""

from dataclasses import dataclass, field
from typing import Any, Literal

from posenc.data.options import TaskName

FORMAT = 1

Metric = Literal["mse", "accuracy", "bits_per_byte"]
Part = Literal["validation", "test"]

PARTS: tuple[Part, ...] = ("validation", "test")
METRIC_NAMES = {"mse": "MSE", "accuracy": "accuracy", "bits_per_byte": "bits per byte"}


@dataclass(frozen=True)
class Sample:
    """How many of a part's windows or cases were scored: one in every `stride`."""

    scored: int
    available: int
    stride: int
    blocks: int


@dataclass(frozen=True)
class Series:
    """Points to draw; None where there is no value."""

    x: tuple[float, ...]
    y: tuple[float | None, ...]


@dataclass(frozen=True)
class Example:
    """One test window in the user's units. `x` counts steps from the last reading given."""

    title: str
    column: str
    history: Series
    truth: Series
    forecast: Series
    low: Series
    high: Series


@dataclass(frozen=True)
class Exhibits:
    """Made with the recommended model, or from the training data."""

    examples: tuple[Example, ...] = ()
    coverage: dict[str, float] = field(default_factory=dict)  # on test, by the interval's level
    classes: tuple[str, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()  # true class by predicted class
    autocorrelation: Series | None = None


@dataclass(frozen=True)
class Baseline:
    """A simple method, in the run's metric."""

    validation: float
    test: float


@dataclass(frozen=True)
class Score:
    """One encoding, in the run's metric, as the mean over its seeds."""

    validation: float
    test: float
    interval: tuple[float, float]
    seeds: tuple[float, ...]
    shuffled: float
    longer: dict[str, float | None]
    tie_break: float | None  # on validation: the loss at longer context, or the Brier score
    still_improving: bool
    curves: tuple[Series, ...]  # validation loss by step, for each seed
    attention: Series | None  # mean weight by how far the key lies before the query


@dataclass(frozen=True)
class Difference:
    """How much more loss (or error rate) `name` has than `against`."""

    name: str
    against: str
    part: Part
    mean: float
    interval: tuple[float, float] | None  # 95%; None where there is too little to tell
    p: float  # two-sided, after correction


@dataclass(frozen=True)
class Verdict:
    """What a comparison found. Validation chooses the encoding; the test confirms the rest."""

    recommended: str
    tied: tuple[str, ...]  # the others that were not shown to be worse than the best
    order_matters: bool
    order_ruled_out: bool  # shown not to matter, as against not shown to
    beats_baselines: bool
    real_time_helps: bool | None  # None unless real time and row number were both tried
    enough_data: bool  # to tell the encodings apart
    still_improving: tuple[str, ...]  # the encodings whose validation loss still fell
    code: str  # the Python that builds the recommended encoding
    text: str  # one line for each finding, and last `code`


@dataclass(frozen=True)
class Results:
    """A field that is added needs a default, so that earlier run folders still open."""

    format: int
    version: str
    task: TaskName
    metric: Metric
    source: str
    test_cases: int
    baselines: dict[str, Baseline]
    encodings: dict[str, Score]
    failed: dict[str, str]  # why an encoding, or one of its seeds, has no score
    verdict: Verdict
    differences: tuple[Difference, ...]
    samples: dict[Part, Sample]
    settings: dict[str, Any]
    notes: tuple[str, ...]
    command: str
    exhibits: Exhibits


def loss_sign(metric: Metric) -> int:
    """What to multiply a score by, so that lower is better."""
    return -1 if metric == "accuracy" else 1


def shown(score: float | None) -> str:
    """A score as tables and sentences give it."""
    if score is None:
        return "-"
    return f"{score:.3f}" if score == 0 or 0.01 <= abs(score) < 1000 else f"{score:.3g}"
