"""`posenc compare`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from posenc.cli.read_flags import with_read_flags
from posenc.cli.terminal import console, print_json

if TYPE_CHECKING:
    from posenc.verbs.run import Run


def _count(help: str) -> Any:
    return typer.Option(metavar="N", help=help, show_default=False)


@with_read_flags
def compare(
    reading: dict[str, Any],
    data: Annotated[
        str | None,
        typer.Argument(
            metavar="[DATA]",
            help="A file, or 'sentences' for the built-in task. Without it, bundled temperatures.",
        ),
    ] = None,
    encoding: Annotated[
        list[str] | None,
        typer.Option(
            "--encoding",
            "-e",
            metavar="ENCODING",
            help="rotary, 'rotary(base=1000)+alibi', +calendar, all, or package.module:Class; "
            "repeat for more. none always runs, as the control.",
        ),
    ] = None,
    lookback: Annotated[int | None, _count("Readings, or bytes, that the model sees.")] = None,
    horizon: Annotated[int | None, _count("Readings to forecast.")] = None,
    patch: Annotated[int | None, _count("Readings in one token.")] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="A,B,C", help="Training, validation and test: shares or counts."),
    ] = None,
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Labelled test cases.")] = None,
    positions: Annotated[
        Literal["time", "index", "both"] | None,
        typer.Option(help="Real time, row number, or each in turn."),
    ] = None,
    loss: Annotated[
        Literal["absolute", "squared"] | None,
        typer.Option(help="The error that a forecaster is trained on."),
    ] = None,
    seeds: Annotated[int, _count("Trials of each encoding; 3 by default.")] = 3,
    steps: Annotated[int | None, _count("Training steps in a trial.")] = None,
    batch: Annotated[int | None, _count("Examples in a step.")] = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="RATE", help="At the peak of its one cycle.")
    ] = None,
    dim: Annotated[int | None, _count("The model's width.")] = None,
    heads: Annotated[int | None, _count("The model's attention heads.")] = None,
    layers: Annotated[int | None, _count("The model's depth.")] = None,
    max_windows: Annotated[int | None, _count("Score at most this many of a part.")] = None,
    jobs: Annotated[int | None, _count("Trials at a time; one for each core by default.")] = None,
    device: Annotated[
        str, typer.Option(metavar="D", help="cpu, cuda...; auto takes a GPU if there is one.")
    ] = "auto",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Send the trials to this Dask cluster.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder; by default under runs/.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print results.json instead.")] = False,
) -> None:
    """Say which positional encoding suits your data.

    A setting that is left out is worked out from the training data, and printed. The same command
    resumes a run that was stopped.
    """
    from posenc.cli.progress import TerminalWatcher
    from posenc.verbs.comparison import compare

    with TerminalWatcher() as watcher:
        run = compare(
            data,
            encoding,
            lookback=lookback,
            horizon=horizon,
            patch=patch,
            split=split,
            test=test,
            positions=positions,
            loss=loss,
            seeds=seeds,
            steps=steps,
            batch=batch,
            learning_rate=learning_rate,
            dim=dim,
            heads=heads,
            layers=layers,
            max_windows=max_windows,
            jobs=jobs,
            device=device,
            scheduler=scheduler,
            out=out,
            watcher=watcher,
            **reading,
        )
    if json:
        print_json(run.to_dict())
    else:
        _print_results(run)


def _print_results(run: "Run") -> None:
    from rich import box
    from rich.table import Table

    from posenc.pages.score_table import score_table

    scores, out = score_table(run.results), console()
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(scores.header[0], overflow="fold")
    for title in scores.header[1:]:
        table.add_column(title, justify="right", no_wrap=True)
    for row in scores.encodings:
        table.add_row(*row, style="bold" if row[0] == run.verdict.recommended else None)
    table.add_section()
    for row in scores.baselines:
        table.add_row(*row)
    out.print(table)
    failures = [f"{name} {problem}" for name, problem in run.results.failed.items()]
    *findings, code = run.verdict.text.splitlines()
    for line in (scores.caption, *failures, "", *findings):
        out.print(textwrap.fill(line, out.width))
    out.print(f"    {code}\n\nReport: {run.path / 'report.html'}", soft_wrap=True)
