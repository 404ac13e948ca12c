"""Give a transformer a sense of order, and check that it has one.

Shapes are written with `B` batch, `H` heads, `T` tokens, `D` model width, `d` head width and
`A` position axes. Names load on first use, so that importing the package costs nothing.

The names here, in `posenc.hf` and in `posenc.plot` are public. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from posenc.core.version import __version__ as __version__

if TYPE_CHECKING:
    from posenc import hf as hf
    from posenc import plot as plot
    from posenc.api.auditing import audit as audit
    from posenc.api.comparison import compare as compare
    from posenc.api.explaining import Guide as Guide
    from posenc.api.explaining import explain as explain
    from posenc.api.run import Run as Run
    from posenc.api.run import load as load
    from posenc.api.watching import Outline as Outline
    from posenc.api.watching import Watcher as Watcher
    from posenc.auditing.findings import AuditReport as AuditReport
    from posenc.auditing.findings import Finding as Finding
    from posenc.auditing.scorecard import Scorecard as Scorecard
    from posenc.auditing.scorecard import properties as properties
    from posenc.core.clock import timestamps as timestamps
    from posenc.core.errors import InputError as InputError
    from posenc.core.positions import grid as grid
    from posenc.core.positions import positions_from_mask as positions_from_mask
    from posenc.core.positions import positions_from_segments as positions_from_segments
    from posenc.data.datasets import Cases as Cases
    from posenc.data.datasets import SeriesSet as SeriesSet
    from posenc.data.datasets import Text as Text
    from posenc.data.reading import read as read
    from posenc.encodings.alibi import ALiBi as ALiBi
    from posenc.encodings.base import Abilities as Abilities
    from posenc.encodings.base import Encoding as Encoding
    from posenc.encodings.calendar import Calendar as Calendar
    from posenc.encodings.counters import Binary as Binary
    from posenc.encodings.counters import Fraction as Fraction
    from posenc.encodings.counters import Integer as Integer
    from posenc.encodings.fire import FIRE as FIRE
    from posenc.encodings.kerple import Kerple as Kerple
    from posenc.encodings.learned import Learned as Learned
    from posenc.encodings.periodic import Fourier as Fourier
    from posenc.encodings.periodic import Time2Vec as Time2Vec
    from posenc.encodings.registry import create as create
    from posenc.encodings.rotary import Rotary as Rotary
    from posenc.encodings.sinusoidal import TAPE as TAPE
    from posenc.encodings.sinusoidal import Sinusoidal as Sinusoidal
    from posenc.encodings.t5 import T5Bias as T5Bias
    from posenc.encodings.xpos import XPos as XPos
    from posenc.hf.configs import from_config as from_config
    from posenc.nn.attend import attention as attention
    from posenc.nn.attend import attention_steps as attention_steps
    from posenc.nn.cache import KVCache as KVCache
    from posenc.nn.multihead import attention_mask as attention_mask
    from posenc.nn.transformer import Transformer as Transformer

_MODULES = ("hf", "plot")
_HOMES = {
    "attention": "nn.attend",
    "attention_steps": "nn.attend",
    "KVCache": "nn.cache",
    "AuditReport": "auditing.findings",
    "Finding": "auditing.findings",
    "Scorecard": "auditing.scorecard",
    "properties": "auditing.scorecard",
    "timestamps": "core.clock",
    "Cases": "data.datasets",
    "SeriesSet": "data.datasets",
    "Text": "data.datasets",
    "read": "data.reading",
    "ALiBi": "encodings.alibi",
    "Abilities": "encodings.base",
    "Encoding": "encodings.base",
    "Calendar": "encodings.calendar",
    "Binary": "encodings.counters",
    "Fraction": "encodings.counters",
    "Integer": "encodings.counters",
    "FIRE": "encodings.fire",
    "Kerple": "encodings.kerple",
    "Learned": "encodings.learned",
    "Fourier": "encodings.periodic",
    "Time2Vec": "encodings.periodic",
    "create": "encodings.registry",
    "Rotary": "encodings.rotary",
    "Sinusoidal": "encodings.sinusoidal",
    "TAPE": "encodings.sinusoidal",
    "T5Bias": "encodings.t5",
    "XPos": "encodings.xpos",
    "InputError": "core.errors",
    "from_config": "hf.configs",
    "Transformer": "nn.transformer",
    "attention_mask": "nn.multihead",
    "grid": "core.positions",
    "positions_from_mask": "core.positions",
    "positions_from_segments": "core.positions",
    "audit": "api.auditing",
    "compare": "api.comparison",
    "Guide": "api.explaining",
    "explain": "api.explaining",
    "Run": "api.run",
    "load": "api.run",
    "Outline": "api.watching",
    "Watcher": "api.watching",
}

if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"posenc.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'posenc' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"posenc.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *_MODULES, "__version__"]
