"""The table of scores as text, the same in the terminal and in the report."""

from dataclasses import dataclass

from posenc.study.results import METRIC_NAMES, Results, shown


@dataclass(frozen=True)
class ScoreTable:
    caption: str
    header: list[str]
    encodings: list[list[str]]  # best on validation first
    baselines: list[list[str]]


def score_table(results: Results) -> ScoreTable:
    higher = results.metric == "accuracy"
    ranked = sorted(results.encodings.items(), key=lambda item: item[1].validation, reverse=higher)
    stretches = list(ranked[0][1].longer)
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
        for name, score in ranked
    ]
    baselines = [
        [name, shown(score.validation), shown(score.test), *[""] * (len(header) - 3)]
        for name, score in results.baselines.items()
    ]
    metric = METRIC_NAMES[results.metric]
    caption = (
        f"{metric[0].upper()}{metric[1:]}{' of standardised values' * (results.metric == 'mse')} "
        f"on {results.test_cases:,} test {'cases' if higher else 'windows'}; "
        f"{'higher' if higher else 'lower'} is better."
    )
    if stretches:
        caption += " 2x is twice the context."
    return ScoreTable(caption, header, encodings, baselines)
