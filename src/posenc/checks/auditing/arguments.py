"""The role of each argument in the example, and the way back from a `Batch` to a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from posenc.checks.auditing import names
from posenc.checks.auditing.batches import Batch
from posenc.errors import InputError, unknown

_MEMORY_MASK = "memory_key_padding_mask"  # nn.Transformer needs the source's mask a second time


@dataclass(frozen=True)
class Axes:
    """Where a tensor has its batch and its time. One that all rows share may have no batch."""

    batch: int | None
    time: int
    is_shared: bool = False

    def to_batch_first(self, x: Tensor, rows: int) -> Tensor:
        if self.batch is None:
            return x.movedim(self.time, 0).expand(rows, *x.movedim(self.time, 0).shape)
        x = x.movedim((self.batch, self.time), (0, 1))
        return x.expand(rows, *x.shape[1:])

    def from_batch_first(self, x: Tensor) -> Tensor:
        if self.batch is None:
            return x[0].movedim(0, self.time)
        return (x[:1] if self.is_shared else x).movedim((0, 1), (self.batch, self.time))


@dataclass(frozen=True)
class Mask:
    """How a model is told which tokens are padding."""

    name: str
    meaning: Literal["real", "padding", "additive", "lengths"]
    dtype: torch.dtype
    rank: int = 2  # 3 and 4 are (B, 1, T) and (B, 1, 1, T)
    time_first: bool = False

    def write(self, real: Tensor) -> Tensor:
        if self.meaning == "lengths":
            return real.sum(1).to(self.dtype)
        mask = ~real if self.meaning == "padding" else real
        if self.meaning == "additive":
            mask = torch.where(real, 0.0, -1e4)
        mask = mask.reshape(len(real), *[1] * (self.rank - 2), -1).to(self.dtype)
        return mask.T if self.time_first else mask

    def read(self, mask: Tensor, length: int) -> Tensor:
        mask = mask.cpu()
        if self.meaning == "lengths":
            return torch.arange(length) < mask[:, None]
        flags = (mask.T if self.time_first else mask).reshape(-1, length) != 0
        return flags if self.meaning == "real" else ~flags


class Convention:
    """How one model wants to be called."""

    def __init__(
        self,
        model: Any,
        example: Any,
        *,
        time_dim: int = 1,
        inputs: str | None = None,
        positions: str | None = None,
        mask: str | None = None,
    ) -> None:
        self.parameters = names.parameters_of(model)
        self.given, self._positional = _by_name(example, list(self.parameters))
        self._as_dict = isinstance(example, Mapping) and _takes_one_dict(model, example)
        if self._as_dict:
            self.parameters = {}
        if hasattr(getattr(model, "config", None), "model_type"):
            self.given.pop("labels", None)  # they only add a loss, and would pin the length
        known = [*self.given, *self.parameters]
        for told in (inputs, positions, mask):
            if told is not None and told not in known and not names.takes_any_keyword(model):
                raise unknown("argument of the model", told, dict.fromkeys(known))
        self._told_positions, self._told_mask = positions, mask
        self.main = inputs or self._find_main()
        tokens = self.given.get(self.main)
        if not isinstance(tokens, Tensor) or tokens.ndim < 2 or not tokens.numel():
            got = tuple(tokens.shape) if isinstance(tokens, Tensor) else type(tokens).__name__
            raise InputError(
                f"The example's {self.main!r} must be a tensor of (batch, time) or "
                f"(batch, time, ...), got {got}. For a single sequence x, pass x[None]."
            )
        if not -tokens.ndim <= time_dim < tokens.ndim:
            raise InputError(f"time_dim={time_dim} is not an axis of {tuple(tokens.shape)}.")
        self.time_dim = time_dim % tokens.ndim
        self.batch_dim = 1 if self.time_dim == 0 else 0
        self.rows, self.length = tokens.shape[self.batch_dim], tokens.shape[self.time_dim]
        self.device = tokens.device
        self.axes = {self.main: Axes(self.batch_dim, self.time_dim)}
        self.mask: Mask | None = None
        self.squares: set[str] = set()
        self._per_row: dict[str, int] = {}
        self._supply_required_clocks()
        # A cache in the example shows what an empty one is. Full passes go without.
        self.caches = {
            name: x
            for name, x in self.given.items()
            if name in names.KEY_VALUE_CACHES and not isinstance(x, Tensor | bool)
        }
        self.given |= dict.fromkeys(self.caches)
        self.example = self._read()

    def open_clocks(self) -> list[str]:
        """The arguments for positions or times that the model accepts and the example omits."""
        usual = self._accepted((*names.POSITIONS, *names.TIMES))
        wanted = [self._told_positions] if self._told_positions else usual
        return [name for name in wanted if self.given.get(name) is None]

    def open_masks(self) -> list[Mask]:
        """Every form that a padding mask might take, if the example has none; likeliest first."""
        usual = self._accepted((*names.MASKS, *names.LENGTHS))
        forms = []
        for name in [self._told_mask] if self._told_mask else usual:
            if self.given.get(name) is not None:
                continue
            if name in names.LENGTHS:
                forms.append(Mask(name, "lengths", torch.long))
                continue
            for rank in (2, 4, 3):
                either = [
                    Mask(name, "real", torch.bool, rank),
                    Mask(name, "padding", torch.bool, rank),
                ]
                forms += either[::-1] if names.marks_padding(name) else either
                forms += [Mask(name, "real", dtype, rank) for dtype in (torch.long, torch.float32)]
                forms.append(Mask(name, "additive", torch.float32, rank))
        return forms

    def add_to_each_row(self, name: str, x: Tensor) -> None:
        """Add an argument that has a row for each of the example's."""
        self.given[name], self._per_row[name] = x, 0

    def arguments(self, batch: Batch) -> dict[str, Any]:
        """Fresh copies, since a model may write to its input."""
        call = dict(self.given)
        for name, axis in self._per_row.items():
            call[name] = _pick_rows(call[name], axis, batch.origins)
        for name in self.squares:
            call[name] = self._resized_square(call[name], batch)
        for name, x in (batch.content | batch.clocks).items():
            call[name] = self.axes[name].from_batch_first(x).to(self.device)
        if self.mask and (batch.real is not None or self.given.get(self.mask.name) is not None):
            real = torch.ones(batch.rows, batch.length).bool() if batch.real is None else batch.real
            given = self.given.get(self.mask.name)
            call[self.mask.name] = self.mask.write(real).to(getattr(given, "device", self.device))
            if self.mask.name == "src_key_padding_mask" and _MEMORY_MASK in self.parameters:
                call[_MEMORY_MASK] = call[self.mask.name]
        return {
            name: x.detach().clone(memory_format=torch.contiguous_format)
            if isinstance(x, Tensor)
            else x
            for name, x in call.items()
        }

    def call(self, model: Any, arguments: dict[str, Any]) -> Any:
        if self._as_dict:
            return model(arguments)
        keywords = {name: x for name, x in arguments.items() if name not in self._positional}
        return model(*(arguments[name] for name in self._positional), **keywords)

    def _accepted(self, usual: tuple[str, ...]) -> list[str]:
        if names.is_of_other_sequence(self.main):  # the decoder's side is under audit
            usual = tuple(f"{side}_{name}" for name in usual for side in ("decoder", "tgt"))
        return [name for name in usual if name in self.parameters]

    def _is_clock(self, name: str) -> bool:
        return name == self._told_positions or names.is_clock(name)

    def _is_mask(self, name: str) -> bool:
        bare = name.removeprefix("decoder_").removeprefix("tgt_")
        return name == self._told_mask or bare in (*names.MASKS, *names.LENGTHS)

    def _find_main(self) -> str:
        ordered = [name for name in (*self.parameters, *self.given) if name in self.given]
        tensors = [name for name in ordered if isinstance(self.given[name], Tensor)]
        if not tensors:
            raise InputError("The example has no tensor. Pass one batch of the model's input.")
        return min(
            tensors,
            key=lambda name: (
                self.given[name].ndim < 2 or "mask" in name,
                self._is_clock(name),
                names.is_of_other_sequence(name),
            ),
        )

    def _supply_required_clocks(self) -> None:
        for name in self.open_clocks():
            parameter = self.parameters.get(name)
            if parameter and parameter.default is parameter.empty:
                steps = torch.arange(self.length, device=self.device).expand(self.rows, -1)
                self.given[name] = steps.float() if name in names.TIMES else steps

    def _read(self) -> Batch:
        content = {self.main: self.axes[self.main].to_batch_first(self.given[self.main], self.rows)}
        clocks: dict[str, Tensor] = {}
        real = None
        for name, x in self.given.items():
            if name in names.CACHES and name != self.main and self._is_recurrent_state(x):
                self._per_row[name] = 1
                continue
            if name == self.main or not isinstance(x, Tensor) or not x.ndim:
                continue
            ours = names.is_of_other_sequence(name) == names.is_of_other_sequence(self.main)
            if name in ("labels", "targets") and not x.is_floating_point():
                ours = x.shape == self.given[self.main].shape  # the next token of each token
            if ours and not self.mask and self._is_mask(name) and (mask := self._mask_in(name, x)):
                self.mask, real = mask, mask.read(x, self.length)
            elif ours and self._is_square(name, x):
                self.squares.add(name)
            elif ours and (axes := self._axes_of(name, x)):
                self.axes[name] = axes
                series = axes.to_batch_first(x, self.rows)
                rises = series.ndim == 2 and self.length > 7 and (series.diff(dim=1) > 0).all()
                (clocks if self._is_clock(name) or rises else content)[name] = series
            elif (axis := self._row_axis(name, x)) is not None:
                self._per_row[name] = axis
        return Batch(content, clocks, torch.arange(self.rows), real)

    def _is_recurrent_state(self, x: Any) -> bool:
        """`(layers, B, width)`, or an LSTM's pair of those."""
        parts = x if isinstance(x, tuple) and x else (x,)
        return all(
            isinstance(p, Tensor) and p.ndim == 3 and p.shape[1] == self.rows != self.length
            for p in parts
        )

    def _row_axis(self, name: str, x: Tensor) -> int | None:
        """The batch axis of an argument that does not run along this sequence."""
        if "mask" in name and "pad" not in name and x.ndim == 2 and _is_triangle(x == x[0, 0]):
            return None
        usual = (0,) if "mask" in name else (self.batch_dim, 0)
        return next((axis for axis in usual if x.shape[axis : axis + 1] == (self.rows,)), None)

    def _axes_of(self, name: str, x: Tensor) -> Axes | None:
        for batch, time in ((self.batch_dim, self.time_dim), (0, 1)):
            if x.ndim > max(batch, time) and x.shape[time] == self.length:
                if x.shape[batch] == self.rows:
                    return Axes(batch, time)
                if x.shape[batch] == 1:
                    return Axes(batch, time, is_shared=True)
        is_shared = self._is_clock(name) and len(x) == self.length
        return Axes(None, 0, is_shared=True) if is_shared and (x != x[0]).any() else None

    def _is_square(self, name: str, x: Tensor) -> bool:
        return x.shape[-2:] == (self.length, self.length) and ("mask" in name or "bias" in name)

    def _resized_square(self, square: Tensor, batch: Batch) -> Tensor:
        """A causal or banded `(..., T, T)` mask at another length, its diagonals continued."""
        if batch.length > self.length:
            steps = torch.arange(batch.length, device=square.device)
            behind = (steps[:, None] - steps).clamp(1 - self.length, self.length - 1)
            square = square[..., behind.clamp(min=0), (-behind).clamp(min=0)]
        square = square[..., : batch.length, : batch.length]
        if square.ndim > 2 and len(square) % self.rows == 0:  # (B, ...), or (B * H, ...)
            square = torch.unflatten(square, 0, (self.rows, -1))[batch.origins].flatten(0, 1)
        return square

    def _mask_in(self, name: str, x: Tensor) -> Mask | None:
        """The form of the example's padding mask; its values say which way round it is."""
        rows, length = self.rows, self.length
        if x.shape == (rows,) and not x.is_floating_point():
            return Mask(name, "lengths", x.dtype)
        time_first = self.time_dim == 0 and x.shape == (length, rows) != (rows, length)
        if not time_first and x.shape != (rows, *[1] * (x.ndim - 2), length):
            return None
        flags = (x.T if time_first else x).reshape(rows, length) != 0
        if rows == length and any(_is_triangle(f) for f in (flags, ~flags)):
            return None
        if x.is_floating_point() and (x <= 0).all():
            return Mask(name, "additive", x.dtype, x.ndim, time_first)
        if flags.all(1).any() != (~flags).all(1).any():  # some row has no padding
            real = bool(flags.all(1).any())
        elif name in ("mask", "src_mask", "attn_mask"):
            real = bool(flags.float().mean() >= 0.5)
        else:
            real = not names.marks_padding(name)
        return Mask(name, "real" if real else "padding", x.dtype, x.ndim, time_first)


def _is_triangle(flags: Tensor) -> bool:
    return flags.shape[0] == flags.shape[1] > 1 and torch.equal(
        flags, torch.ones_like(flags).tril()
    )


def _pick_rows(x: Any, axis: int, rows: Tensor) -> Any:
    if isinstance(x, tuple):
        return tuple(_pick_rows(part, axis, rows) for part in x)
    return x.index_select(axis, rows.to(x.device))


def _takes_one_dict(model: Any, example: Mapping[str, Any]) -> bool:
    """As in `model(batch)`, rather than `model(**batch)`."""
    parameters = names.parameters_of(model)
    required = [name for name, p in parameters.items() if p.default is p.empty]
    return len(required) == 1 and not parameters.keys() & example.keys()


def _by_name(example: Any, parameters: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The example's arguments by name, and the names of those that are passed by position."""
    if isinstance(example, Mapping):
        return dict(example), []
    values = [example] if isinstance(example, Tensor) else example
    if not isinstance(values, tuple | list):
        raise InputError(
            f"The example must be a tensor, a dict of arguments or a tuple of them, got "
            f"{type(example).__name__}. Pass one batch, as the model takes it."
        )
    labels = [*parameters, *(f"argument {i + 1}" for i in range(len(parameters), len(values)))]
    return dict(zip(labels, values, strict=False)), labels[: len(values)]
