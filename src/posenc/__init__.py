"""Give a transformer a sense of order, and check that it has one.

Shapes are written with `B` batch, `H` heads, `T` tokens, `D` model width, `d` head width and
`A` position axes. Names load on first use, so that importing the package costs nothing.

The names in `__init__.pyi`, in `posenc.hf` and in `posenc.plot` are public. Every other module is
internal.
"""

import lazy_loader as _lazy_loader

from posenc.core import moved as _moved

__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("hf", "plot", "__version__")]

_moved.register()
