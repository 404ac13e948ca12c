"""The flags that say how to read a file. They are the same in every command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer


def _flags(
    task: Annotated[
        Literal["forecast", "classify", "text"] | None,
        typer.Option(help="What the data is for."),
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column to use; repeat for more.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="The column of times.")] = None,
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that names each series.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="The column of classes.")] = None,
) -> None:
    """Only the signature matters: one flag for each argument of `posenc.read`."""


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
