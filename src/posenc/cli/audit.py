"""`posenc audit`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.table import Table
from rich.text import Text

from posenc.cli.terminal import console, print_json

if TYPE_CHECKING:
    from posenc.checks.auditing.findings import AuditReport

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


def audit(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A Hugging Face name or folder, or package.module:factory for a function that "
            "returns (model, example).",
        ),
    ],
    text: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Text on which to measure a language model's loss."),
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16", "float64"] | None,
        typer.Option(help="Cast the model first, with model.to(dtype)."),
    ] = None,
    max_length: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The longest input to try: 8192.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="The time for trying long inputs: 60.")
    ] = None,
    gigabytes: Annotated[
        float | None, typer.Option(metavar="GB", help="The memory for trying long inputs: 4.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML page.")
    ] = None,
) -> None:
    """Find position bugs in a model. Exits with 1 if there is one."""
    from posenc.verbs.auditing import audit_named

    budget = {"max_length": max_length, "seconds": seconds, "gigabytes": gigabytes}
    errors = console(stderr=True)
    # What the model's own code prints is no result.
    with redirect_stdout(sys.stderr), errors.status(Text(f"Loading {model}")) as status:
        report = audit_named(
            model,
            text=text,
            dtype=dtype,
            out=out,
            progress=lambda check: status.update(f"Checking {check}"),
            **{name: value for name, value in budget.items() if value is not None},
        )
    if json:
        print_json(report.to_dict())
    else:
        for note in report.notes:
            errors.print(note)
        _print_table(report)
    if out:
        errors.print(f"Wrote {out}")
    raise typer.Exit(0 if report.ok else 1)


def _print_table(report: "AuditReport") -> None:
    table = Table("check", "status", box=None, pad_edge=False)
    table.add_column("finding", overflow="fold")
    for check, finding in report.findings.items():
        words = Text(finding.evidence)
        if finding.advice:
            words.append(f"\n{finding.advice}", "italic")
        table.add_row(check, Text(finding.status, _STYLES[finding.status]), words)
    console().print(table)
    console().print(f"\n{report.summary}")
