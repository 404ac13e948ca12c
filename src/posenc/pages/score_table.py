"""The table of scores as text, the same in the terminal and in the report."""

from dataclasses import dataclass

from posenc.study.results import Difference, Results, Score


@dataclass(frozen=True)
class ScoreTable:
    measure: str  # what was scored, on what, and which way is better
    caption: str  # the measure, and what the short headings mean
    header: list[str]
    encodings: list[list[str]]  # best on validation first
    baselines: list[list[str]]


def ranked(results: Results) -> dict[str, Score]:
    """The best on validation first, and among equals the recommended one."""
    scores, chosen = results.encodings, results.verdict.recommended
    sign = results.kind.metric.sign
    names = sorted(scores, key=lambda name: (sign * scores[name].validation, name != chosen))
    return {name: scores[name] for name in names}


def behind_the_best(results: Results) -> list[Difference]:
    """Each encoding's paired gap to the best on validation."""
    return [gap for gap in results.differences if gap.part == "validation"]


def score_table(results: Results) -> ScoreTable:
    metric, shown = results.kind.metric, results.kind.metric.format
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
    tested = f"{results.test_cases:,} test {results.kind.words.examples}"
    measure = f"{metric.title} on {tested}; {metric.direction}."
    caption = f"{measure} 2x is twice the context." if stretches else measure
    return ScoreTable(measure, caption, header, encodings, baselines)
