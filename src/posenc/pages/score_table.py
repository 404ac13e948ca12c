"""The table of scores as text, the same in the terminal and in the report."""

from dataclasses import dataclass

from posenc.study.results import METRIC_NAMES, Difference, Results, Score, shown


@dataclass(frozen=True)
class ScoreTable:
    measure: str
    caption: str  # the measure, and what the short headings mean
    header: list[str]
    encodings: list[list[str]]  # best on validation first
    baselines: list[list[str]]


def ranked(results: Results) -> dict[str, Score]:
    """The best on validation first."""
    sign, chosen = -1 if results.metric == "accuracy" else 1, results.verdict.recommended
    return dict(
        sorted(results.encodings.items(), key=lambda s: (sign * s[1].validation, s[0] != chosen))
    )


def behind_the_best(results: Results) -> list[Difference]:
    return [gap for gap in results.differences if gap.part == "validation"]


def score_table(results: Results) -> ScoreTable:
    higher = results.metric == "accuracy"
    stretches = list(results.encodings[results.verdict.recommended].longer)
    header = [
        "encoding",
        "valid.",
        "test",
        "95% interval",
        "shuffled",
        *(f"{n}x" for n in stretches),
    ]
    encodings = [
        [
            name,
            shown(score.validation),
            shown(score.test),
            "-".join(map(shown, score.interval)),
            shown(score.shuffled),
            *(shown(score.longer[times]) for times in stretches),
        ]
        for name, score in ranked(results).items()
    ]
    baselines = [
        [name, shown(score.validation), shown(score.test), *[""] * (len(header) - 3)]
        for name, score in results.baselines.items()
    ]
    metric = METRIC_NAMES[results.metric]
    measure = (
        f"{metric[0].upper()}{metric[1:]}{' of standardised values' * (results.metric == 'mse')} "
        f"on {results.test_cases:,} test {'cases' if higher else 'windows'}; "
        f"{'higher' if higher else 'lower'} is better."
    )
    caption = measure + " 2x is twice the context." * bool(stretches)
    return ScoreTable(measure, caption, header, encodings, baselines)
