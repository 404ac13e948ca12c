"""Give a transformer a sense of order, and check that it has one.

Shapes are written with `B` batch, `H` heads, `T` tokens, `D` model width, `d` head width and
`A` position axes. Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from posenc.attend import attention as attention
    from posenc.attend import attention_steps as attention_steps
    from posenc.data.reading import read as read
    from posenc.encodings.alibi import ALiBi as ALiBi
    from posenc.encodings.base import Encoding as Encoding
    from posenc.encodings.counters import Binary as Binary
    from posenc.encodings.counters import Fraction as Fraction
    from posenc.encodings.counters import Integer as Integer
    from posenc.encodings.learned import Learned as Learned
    from posenc.encodings.registry import create as create
    from posenc.encodings.rotary import Rotary as Rotary
    from posenc.encodings.sinusoidal import Sinusoidal as Sinusoidal
    from posenc.errors import InputError as InputError
    from posenc.model import Transformer as Transformer
    from posenc.verbs.comparison import compare as compare
    from posenc.verbs.run import Run as Run
    from posenc.verbs.run import load as load
    from posenc.verbs.watching import Watcher as Watcher

_HOMES = {
    "attention": "attend",
    "attention_steps": "attend",
    "read": "data.reading",
    "ALiBi": "encodings.alibi",
    "Encoding": "encodings.base",
    "Binary": "encodings.counters",
    "Fraction": "encodings.counters",
    "Integer": "encodings.counters",
    "Learned": "encodings.learned",
    "create": "encodings.registry",
    "Rotary": "encodings.rotary",
    "Sinusoidal": "encodings.sinusoidal",
    "InputError": "errors",
    "Transformer": "model",
    "compare": "verbs.comparison",
    "Run": "verbs.run",
    "load": "verbs.run",
    "Watcher": "verbs.watching",
}

if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'posenc' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"posenc.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
