"""`posenc explain`: the visual guide."""

from pathlib import Path
from typing import Annotated, Any

import typer

from posenc.cli.read_flags import with_read_flags
from posenc.cli.terminal import console


@with_read_flags
def explain(
    reading: dict[str, Any],
    data: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", help="Take five readings, or a sentence, from this file."),
    ] = None,
    sentence: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A sentence of your own to reorder.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path(
        "guide.html"
    ),
) -> None:
    """Write a visual guide to positional encodings, computed from your data."""
    notes = console(stderr=True)
    with notes.status("Working out the guide, and training three tiny models"):
        from posenc.verbs.explaining import explain

        guide = explain(data, sentence=sentence, out=out, **reading)
    for note in guide.notes:
        notes.print(note, style="dim")
    typer.echo(guide.path)
