"""A vector for each position, read from any encoding through its three public methods."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

import torch
from torch import Tensor

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding, parts_of, uses
from posenc.encodings.registry import REGISTRY

_MEANINGS = {
    "embed": "what is added to a fixed token",
    "rotate": "a fixed query and key, once rotated",
    "attention_bias": "each head's bias towards a key at position 0",
}
_USUAL_WIDTHS = (64, 32, 16, 8, 128, 256, 512, 768, 1024)
_WIDEST = 16384
_FIRST_TIME, _HOUR = 1_704_067_200, 3600  # 2024 begins


class Codes:
    """Reads codes from a float32 copy of an encoding. Whatever it refuses or spoils is None."""

    def __init__(self, encoding: Encoding, dim: int | None, heads: int | None) -> None:
        with suppress(Exception):  # one that cannot be copied is measured as it is
            encoding = copy.deepcopy(encoding).to("cpu", torch.float32)
        self.encoding = encoding
        claimed = [getattr(module, "axes", 1) for module in encoding.modules()]
        self.axes = max((axes for axes in claimed if isinstance(axes, int)), default=1)
        self.methods = [method for method in _MEANINGS if uses(encoding, method)] or ["embed"]
        self.heads = heads or 1
        self.dim = self.head_dim = 0
        if "embed" in self.methods:
            self.dim = self._width(self._embedded, [dim] if dim else [])
        if "rotate" in self.methods:
            self.head_dim = self._width(self._rotated, [dim // self.heads] if dim and heads else [])

    @property
    def meaning(self) -> str:
        hours = ", with one hour a step" if self.encoding.reads_times else ""
        return " and ".join(_MEANINGS[method] for method in self.methods) + hours

    def reaches(self, positions: Tensor) -> bool:
        """False if a part says so. A user's class is asked only if it has an answer of its own.

        The inherited one rests on what the class claims, and here it is measured, not believed.
        """
        return all(
            part.reaches(self.on_every_axis(positions))
            for part in parts_of(self.encoding)
            if type(part) in REGISTRY.values() or type(part).reaches is not Encoding.reaches
        )

    def reach(self, most: int) -> int:
        """How many positions from 0 on have a code, up to `most`."""
        return bisect_left(range(most), True, key=lambda p: self.at(torch.tensor([0, p])) is None)

    def at(self, positions: Tensor, methods: Iterable[str] = (), seed: int = 0) -> Tensor | None:
        """The codes `(T, width)` of one row of positions, `(T,)` or `(1, T, A)`, in float64."""
        if not self.reaches(positions):
            return None
        rows = self.on_every_axis(positions)
        readers: dict[str, Callable[[], Tensor]] = {
            "embed": lambda: self._embedded(rows, self.dim),
            "rotate": lambda: self._rotated(rows, self.head_dim),
            "attention_bias": lambda: self._biased(rows, torch.zeros_like(rows[:, :1]))[..., 0].T,
        }
        chosen = [readers[method] for method in methods or self.methods]
        return _attempt(lambda: torch.cat([read() for read in chosen], dim=1), seed)

    def bias(self, positions: Tensor) -> Tensor | None:
        """The bias `(H, T, T)` among the positions `(T,)`."""
        rows = self.on_every_axis(positions)
        return _attempt(lambda: self._biased(rows, rows), 0)

    def on_every_axis(self, positions: Tensor) -> Tensor:
        if positions.ndim == 3:
            return positions
        return (
            positions[None] if self.axes == 1 else positions[None, :, None].repeat(1, 1, self.axes)
        )

    def _embedded(self, rows: Tensor, width: int) -> Tensor:
        x = _probe(width).repeat(1, rows.shape[1], 1)
        clock = {}
        if self.encoding.reads_times:
            clock["times"] = _FIRST_TIME + _HOUR * rows.double()
        marked = self.encoding.embed(x.clone(), rows, **clock)
        return marked.reshape(x.shape)[0].double() - x[0]

    def _rotated(self, rows: Tensor, width: int) -> Tensor:
        x = _probe(width).repeat(1, self.heads, rows.shape[1], 1)
        rotated = self.encoding.rotate(x.clone(), x.clone(), rows, rows)
        return torch.cat([t.reshape(x.shape)[0, 0] for t in rotated], dim=1).double()

    def _biased(self, rows: Tensor, key_rows: Tensor) -> Tensor:
        shape = rows.shape[1], key_rows.shape[1]
        bias = self.encoding.attention_bias(rows, key_rows, dtype=torch.float32)
        return torch.zeros(1, *shape) if bias is None else bias.reshape(-1, *shape).double()

    def _width(self, read: Callable[[Tensor, int], Tensor], given: list[int]) -> int:
        """The first width that the encoding takes, of those that it mentions and the usual ones."""
        modules = list(self.encoding.modules())
        named = [getattr(m, key, None) for key in ("dim", "head_dim", "d_model") for m in modules]
        held = [value for module in modules for value in vars(module).values()]
        tensors = chain(self.encoding.parameters(), self.encoding.buffers(), held)
        sizes = [size for t in tensors if isinstance(t, Tensor) for size in t.shape[::-1]]
        guesses = [*named, *_USUAL_WIDTHS, *sizes, *(2 * size for size in sizes), *held]
        errors = []
        for width in given or guesses:
            if type(width) is int and 0 < width <= _WIDEST:
                try:
                    read(self.on_every_axis(torch.arange(2)), width)
                except Exception as error:
                    errors.append(error)
                else:
                    return width
        raise InputError(
            f"{type(self.encoding).__name__} failed on two tokens. Pass the model's dim= and "
            f"heads= if the width is the cause{f': {errors[0]!r}' if errors else '.'}"
        )


def _probe(width: int) -> Tensor:
    """A token with no zero in it, so that a product or a rotation leaves a mark too."""
    return torch.linspace(0.5, 1, width, dtype=torch.float32)


def _attempt(read: Callable[[], Tensor], seed: int) -> Tensor | None:
    torch.default_generator.manual_seed(seed)
    try:
        codes = read()
    except Exception:  # a user's encoding may refuse a position in any way
        return None
    return codes if codes.isfinite().all() else None
