"""The `posenc` command: its subcommands and its exit codes.

Commands import what they need when they run, so that `--help` loads neither torch nor pandas.
"""

import io
import sys
from typing import Annotated

import typer

import posenc
from posenc.cli.audit import audit
from posenc.cli.compare import compare
from posenc.cli.encodings import encodings
from posenc.cli.explain import explain
from posenc.cli.inspect import inspect
from posenc.cli.runs import predict, report
from posenc.cli.usage import Command
from posenc.errors import InputError

app = typer.Typer(
    help="Give a transformer a sense of order, and check that it has one.",
    epilog="Start with 'posenc compare': with no data it runs a demo. Each command has a --help.",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (compare, predict, report, inspect, audit, explain, encodings):
    app.command(cls=Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from posenc.kernels import native

        typer.echo(f"posenc {posenc.__version__}\nCPU kernels: {native.describe()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version and kernels.", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may be outside the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="posenc")
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
