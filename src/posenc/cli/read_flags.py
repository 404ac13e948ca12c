"""The flags that say how to read a file. They are the same in every command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from posenc.data.options import DateOrder, DecimalMark, Fill, Merge, Orientation


def _flag(help: str, metavar: str | None = None, *names: str) -> Any:
    panel = "Reading the data (each is guessed if left out)"
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


def _flags(
    task: Annotated[str | None, _flag("forecast, classify, regress or text.", "TASK")] = None,
    target: Annotated[list[str] | None, _flag("A column to use; repeat for more.", "COL")] = None,
    known: Annotated[
        list[str] | None, _flag("A covariate that is known ahead; repeat for more.", "COL")
    ] = None,
    past: Annotated[
        list[str] | None, _flag("A covariate known only up to now; repeat for more.", "COL")
    ] = None,
    time: Annotated[
        list[str] | None, _flag("The column of times; repeat for parts, or 'none'.", "COL")
    ] = None,
    id: Annotated[
        list[str] | None, _flag("The column that names each series or case, or 'none'.", "COL")
    ] = None,
    label: Annotated[str | None, _flag("The column of labels, or 'none'.", "COL")] = None,
    layout: Annotated[
        Orientation | None, _flag("Time runs down or across the table.", "WAY")
    ] = None,
    charset: Annotated[str | None, _flag("The encoding of a text file.", "NAME")] = None,
    separator: Annotated[
        str | None, _flag("What parts the fields: a character, tab, space or none.", "CHAR")
    ] = None,
    sheet: Annotated[str | None, _flag("A workbook's sheet, by name or number.", "NAME")] = None,
    header: Annotated[int | None, _flag("The row of column names; 0 for none.", "ROW")] = None,
    first_row: Annotated[int | None, _flag("The first row of data, counted from 1.", "ROW")] = None,
    last_row: Annotated[int | None, _flag("The last row of data.", "ROW")] = None,
    decimal: Annotated[
        DecimalMark | None, _flag("The decimal mark: a point or a comma.", "CHAR")
    ] = None,
    missing: Annotated[
        list[str] | None, _flag("A word or number for 'no reading'; repeat for more.", "VALUE")
    ] = None,
    keep_sentinels: Annotated[
        bool | None, _flag("Keep -999 and the like as readings.", None, "--keep-sentinels")
    ] = None,
    date_order: Annotated[DateOrder | None, _flag("dmy, mdy or ymd.", "ORDER")] = None,
    time_format: Annotated[
        str | None, _flag("A pattern such as %d.%m.%Y, or unix-s, unix-ms, excel, number.", "FORM")
    ] = None,
    timezone: Annotated[
        str | None, _flag("The zone of times with no offset, such as Europe/Berlin.", "ZONE")
    ] = None,
    repeats: Annotated[
        Merge | None, _flag("Merge the rows of one time by mean, sum, first or last.", "HOW")
    ] = None,
    fill: Annotated[
        Fill | None, _flag("'zero' if steps with no reading count as 0, as in sales.", "HOW")
    ] = None,
) -> None:
    """Only the signature matters: one flag for each argument of `posenc.read`."""


def one_or_many(files: list[str] | None) -> str | list[str] | None:
    """A shell turns `data/*.csv` into several words, which are read as one panel."""
    return files[0] if files and len(files) == 1 else files or None


def with_read_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, whose `reading` argument gets those that were given."""
    flags = inspect.signature(_flags).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
        command(**arguments, reading=given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *flags.values())]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper
