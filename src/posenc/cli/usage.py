"""A command's `--help`: plain text, with its flags in sections."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    """Typer heeds `rich_help_panel` only when it draws boxes, which leave no room at 80 columns."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (p for p in self.params if p.param_type_name == "argument")
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = defaultdict(list)
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar, getattr(parameter, "help", "")))
            else:
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                sections[title].append(parameter.get_help_record(ctx))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=23)
