"""What has been released stays: a program written against it must keep working.

`interface.txt` is the record. After adding a name, a flag or an optional argument, write it again
with `python tests/interface.py > tests/interface.txt`. Any other change to a line is a break.
"""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest

import posenc
from tests import interface

RECORD = Path(__file__).with_name("interface.txt").read_text(encoding="utf-8").splitlines()


def test_nothing_released_has_changed_or_gone():
    present = set(interface.lines())
    assert [line for line in RECORD if line not in present] == []


def test_nothing_is_public_by_accident():
    assert [line for line in interface.lines() if line not in RECORD] == []


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(inspect.getsource(posenc))
    exported = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias)} - {None}
    assert exported == set(dir(posenc))


def test_no_module_can_shadow_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(posenc.__path__)}
    assert modules & set(posenc.__all__) == set()


@pytest.mark.parametrize("name", interface.public())
def test_each_public_name_has_a_docstring(name):
    thing = interface.public()[name]
    assert thing.__doc__
    assert not thing.__doc__.startswith(f"{name}(")  # what a dataclass makes up for itself
