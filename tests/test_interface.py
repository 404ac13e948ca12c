"""What has been released stays: a program written against it must keep working.

`interface.txt` is the record. After adding a name, a flag or an optional argument, write it again
with `python tests/interface.py > tests/interface.txt`. Any other change to a line is a break.
"""

import ast
import pkgutil
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import posenc
from tests import interface

SOURCE = Path(posenc.__file__).parent
RECORD = Path(__file__).with_name("interface.txt").read_text(encoding="utf-8").splitlines()


def test_nothing_released_has_changed_or_gone():
    present = set(interface.lines())
    assert [line for line in RECORD if line not in present] == []


def test_nothing_is_public_by_accident():
    assert [line for line in interface.lines() if line not in RECORD] == []


def test_type_checkers_see_the_names_that_load_lazily():
    """In a stub, only `name as name` is an export."""
    tree = ast.parse((SOURCE / "__init__.pyi").read_text(encoding="utf-8"))
    exported = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert exported == set(dir(posenc)) == {*posenc.__all__, "hf", "plot", "__version__"}


def test_every_package_that_is_imported_is_declared():
    settings = Path(__file__).parents[1] / "pyproject.toml"
    project = tomllib.loads(settings.read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    for_users = (line for name in extras.keys() - {"dev", "bench"} for line in extras[name])
    lines = [*project["dependencies"], *for_users]
    declared = {
        canonicalize_name(name)
        for requirement in map(Requirement, lines)
        for name in (requirement.name, *requirement.extras)  # as in dask[distributed]
    }
    imported = set()
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    providers = metadata.packages_distributions()
    undeclared = [
        name
        for name in imported - sys.stdlib_module_names - {"posenc"}
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    ]
    assert "torch" in imported
    assert undeclared == []


def test_no_module_can_shadow_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(posenc.__path__)}
    assert modules & set(posenc.__all__) == set()


@pytest.mark.parametrize("name", interface.public())
def test_each_public_name_has_a_docstring(name):
    thing = interface.public()[name]
    assert thing.__doc__
    assert not thing.__doc__.startswith(f"{name}(")  # what a dataclass makes up for itself
