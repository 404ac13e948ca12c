"""The report of a comparison."""

import numpy as np
from matplotlib.figure import Figure

from posenc.pages.html import GREY, INK, house_style, inline_svg, render
from posenc.pages.score_table import score_table
from posenc.study.results import Example, Results


def report_page(results: Results) -> str:
    forecast = None
    if examples := results.exhibits.examples:
        figure = _forecast(examples[0], results.verdict.recommended)
        forecast = inline_svg(figure, "A forecast against the truth")
    findings = results.verdict.text.splitlines()[:-1]
    table = score_table(results)
    return render("report.html", results=results, findings=findings, table=table, forecast=forecast)


@house_style()
def _forecast(example: Example, name: str) -> Figure:
    figure = Figure(figsize=(7.5, 3.2))
    axes = figure.subplots()
    low, high = (np.array(edge.y, dtype=float) for edge in (example.low, example.high))
    axes.fill_between(example.low.x, low, high, color="#0072b2", alpha=0.2, label="90% interval")
    for line, colour, label in (
        (example.history, GREY, "history"),
        (example.truth, INK, "truth"),
        (example.forecast, "#0072b2", name),
    ):
        axes.plot(line.x, np.array(line.y, dtype=float), color=colour, label=label)
    axes.set(title=example.title, xlabel="steps from the last reading", ylabel=example.column)
    axes.legend()
    return figure
