"""Templates become one HTML file that needs nothing else."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape


def render(template: str, package: str = "posenc.pages", /, **context: Any) -> str:
    """A template of `package`, which may build on those that all pages share."""
    return _environment(package).get_template(template).render(context)


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (package, "posenc.pages")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["whole_flags"] = _whole_flags
    return environment


def _whole_flags(text: str) -> Markup:
    """The text, escaped. A browser would otherwise break a line after the dashes of `--split`."""
    escaped = str(escape(text))
    return Markup(re.sub(r"--[a-z-]{1,20}", r'<span class="flag">\g<0></span>', escaped))
