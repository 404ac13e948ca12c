"""`posenc predict` and `posenc report`: the commands that open a run folder."""

from pathlib import Path
from typing import Annotated, Any

import typer

from posenc.cli.read_flags import with_read_flags
from posenc.cli.terminal import Terminal
from posenc.core.files import refuse_to_overwrite, write_whole

RunDir = Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The folder of a comparison.")]


@with_read_flags
def predict(
    reading: dict[str, Any],
    run_dir: RunDir,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="Series or text to continue, or cases.")
    ],
    level: Annotated[
        float,
        typer.Option(metavar="SHARE", help="Of a forecast's interval: 0.5, 0.8, 0.9 or 0.95."),
    ] = 0.9,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the CSV here, not to stdout.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(
            "--encoding",
            "-e",
            metavar="NAME",
            help="The run's package.module:Class, if it has moved or lies in the run folder.",
        ),
    ] = None,
) -> None:
    """Forecast, or label cases, with the recommended model."""
    from posenc.api.run import load
    from posenc.pages.spreadsheet import as_csv
    from posenc.study.folder import RunFolder

    refuse_to_overwrite(out, data)
    run = load(run_dir, encoding=encoding)
    RunFolder(run_dir).refuse_as_output(out)
    table = run.predict(data, level=level, **reading)
    notes = table.attrs["notes"]
    if out:
        write_whole(out, as_csv(table).encode())
        notes.append(f"Wrote {len(table):,} rows to {out}.")
    else:
        typer.echo(as_csv(table), nl=False)
    errors = Terminal(stderr=True)
    for note in notes:
        errors.note(note)


def report(run_dir: RunDir) -> None:
    """Draw a comparison's report.html again."""
    from posenc.api.run import load

    typer.echo(load(run_dir).report())
