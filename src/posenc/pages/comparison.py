"""The report of a comparison, and its summary for a notebook."""

from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from matplotlib.figure import Figure

from posenc.pages import report_tables as tables
from posenc.pages.figures import curves, predictions, scores
from posenc.pages.html import inline_svg, render
from posenc.pages.palette import looks
from posenc.pages.score_table import behind_the_best, score_table
from posenc.study.forecast.intervals import LEVEL
from posenc.study.results import METRIC_NAMES, Results, shown
from posenc.study.wording import BASELINE_NAMES, listed


@dataclass(frozen=True)
class Chart:
    svg: Markup
    table: tables.Table


def report_page(results: Results) -> str:
    def chart(figure: Figure, description: str, table: tables.Table) -> Chart:
        return Chart(inline_svg(figure, description), table)

    charts = {
        name: chart(draw(results), description, table(results))
        for name, draw, table, description, wanted in (
            ("scores", scores.scores, tables.scores, "Test scores with intervals", True),
            (
                "differences",
                scores.differences,
                tables.differences,
                "How far each encoding lay behind the best on validation",
                behind_the_best(results),
            ),
            (
                "confusion",
                predictions.confusion,
                tables.confusion,
                "Test cases by true and predicted class",
                results.exhibits.classes,
            ),
            ("shuffle", scores.shuffle, tables.shuffle, "Scores in order and shuffled", True),
            (
                "context",
                curves.context,
                tables.context,
                "Test error by length of context",
                curves.contexts(results),
            ),
            (
                "attention",
                curves.attention,
                tables.attention,
                "Mean attention by lag",
                curves.lags(results),
            ),
            ("learning", curves.learning, tables.learning, "Validation loss by step", True),
        )
        if wanted
    }
    forecasts = [
        chart(predictions.forecast(results, n), f"Forecast {n + 1}", tables.forecast(example))
        for n, example in enumerate(results.exhibits.examples)
    ]
    return render(
        "report.html",
        **_verdict(results),
        charts=charts,
        forecasts=forecasts,
        level=LEVEL,
        ahead=all(gap.mean > 0 for gap in results.differences if gap.name in results.baselines),
        settings=tables.settings(results),
        stopped=[name for name, row in curves.contexts(results).items() if None in row.values()],
        curve_metric=curves.curve_metric(results),
        baseline_names=BASELINE_NAMES,
        change=scores.change,
        listed=listed,
        shown=shown,
    )


def notebook_summary(results: Results) -> str:
    """A fragment that takes the notebook's own fonts and colours, and needs no script."""
    figure = inline_svg(scores.scores(results), f"Test scores on {results.source}")
    return render("notebook.html", **_verdict(results), figure=figure)


def _verdict(results: Results) -> dict[str, Any]:
    text = results.verdict.text.removesuffix(results.verdict.code)
    return {
        "results": results,
        "findings": text.splitlines()[:-1],  # the last leads up to the code
        "table": score_table(results),
        "metric": METRIC_NAMES[results.metric],
        "looks": looks(results.encodings),
    }
