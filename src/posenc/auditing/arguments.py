"""The role of each argument in the example, and the way back from a `Batch` to a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from posenc.auditing import names
from posenc.auditing.batches import Batch
from posenc.auditing.masks import Mask, given_mask, is_causal, possible_masks, resized_square
from posenc.core.errors import InputError, unknown

_MEMORY_MASK = "memory_key_padding_mask"  # nn.Transformer needs the source's mask a second time
_PROMPT = 8  # tokens for a decoder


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


class Convention:
    """How one model wants to be called.

    It sorts the example's arguments into those that run along time, which make up `example`, the
    masks, those with a row for each of the batch's, and the rest, which are passed as they are.
    """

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
        config = getattr(model, "config", None)
        self._as_dict = isinstance(example, Mapping) and _takes_one_dict(model, example)
        self.parameters = {} if self._as_dict else names.parameters_of(model)
        self.given, self._positional = _by_name(example, list(self.parameters))
        if hasattr(config, "model_type"):
            self.given.pop("labels", None)  # they only add a loss, and would pin the length
        known = [*self.given, *self.parameters]
        for told in (inputs, positions, mask):
            if told is not None and told not in known and not names.takes_any_keyword(model):
                raise unknown("argument of the model", told, known)
        self._told_positions, self._told_mask = positions, mask

        self.main = inputs or self._find_main()  # the argument that holds the tokens
        tokens = _checked_tokens(self.main, self.given.get(self.main), time_dim)
        self.time_dim = time_dim % tokens.ndim
        self._batch_dim = 1 if self.time_dim == 0 else 0
        self._rows, self._length = tokens.shape[self._batch_dim], tokens.shape[self.time_dim]
        self.device = tokens.device

        self.axes = {self.main: Axes(self._batch_dim, self.time_dim)}  # of those along time
        self.mask: Mask | None = None
        self.squares: set[str] = set()  # masks and biases of (..., T, T)
        self._per_row: dict[str, int] = {}  # the batch axis of each
        self._supply_required_clocks()
        # A cache in the example shows what an empty one is. Full passes go without.
        self.caches = {
            name: x
            for name, x in self.given.items()
            if name in names.KEY_VALUE_CACHES and not isinstance(x, Tensor | bool)
        }
        self.given |= dict.fromkeys(self.caches)
        self.example = self._read()
        self._prompt_decoder(config)

    def open_clocks(self) -> list[str]:
        """The arguments for positions or times that the model accepts and the example omits."""
        usual = self._accepted((*names.POSITIONS, *names.TIMES))
        wanted = [self._told_positions] if self._told_positions else usual
        return [name for name in wanted if self.given.get(name) is None]

    def open_masks(self) -> list[Mask]:
        """Every form that a padding mask might take, if the example has none; likeliest first."""
        usual = self._accepted((*names.MASKS, *names.LENGTHS))
        wanted = [self._told_mask] if self._told_mask else usual
        omitted = [name for name in wanted if self.given.get(name) is None]
        return [mask for name in omitted for mask in possible_masks(name)]

    def arguments(self, batch: Batch) -> dict[str, Any]:
        """The model's arguments for `batch`: fresh copies, since it may write to its input."""
        call = dict(self.given)
        for name, axis in self._per_row.items():
            call[name] = _pick_rows(call[name], axis, batch.origins)
        for name in self.squares:
            call[name] = self._square_for(call[name], batch)
        for name, x in (batch.content | batch.clocks).items():
            call[name] = self.axes[name].from_batch_first(x).to(self.device)
        if self.mask and (batch.real is not None or self.given.get(self.mask.name) is not None):
            device = getattr(self.given.get(self.mask.name), "device", self.device)
            call[self.mask.name] = self.mask.write(batch.real_tokens).to(device)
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

    def _padding_mask(self, name: str, x: Tensor) -> Mask | None:
        bare = name.removeprefix("decoder_").removeprefix("tgt_")
        if name != self._told_mask and bare not in (*names.MASKS, *names.LENGTHS):
            return None
        return given_mask(name, x, self._rows, self._length, self.time_dim)

    def _find_main(self) -> str:
        ordered = [name for name in (*self.parameters, *self.given) if name in self.given]
        tensors = [name for name in ordered if isinstance(self.given[name], Tensor)]
        if not tensors:
            raise InputError("The example has no tensor. Pass one batch of the model's input.")
        # The first that is a sequence, failing which a clock or the other sequence will do.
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
                steps = torch.arange(self._length, device=self.device).expand(self._rows, -1)
                self.given[name] = steps.float() if name in names.TIMES else steps

    def _prompt_decoder(self, config: Any) -> None:
        """A Hugging Face encoder-decoder needs tokens to decode, which the example may lack."""
        is_pair = getattr(config, "is_encoder_decoder", False) and names.DECODER in self.parameters
        if not is_pair or self.given.get(names.DECODER) is not None:
            return
        tokens, steps = self.example.tokens, torch.arange(_PROMPT, device=self.device)
        if tokens.is_floating_point():
            ids = steps.repeat(self._rows, 1)
        else:
            ids = tokens[:, steps % self._length]
        ids[:, 0] = getattr(config, "decoder_start_token_id", None) or 0
        self.given[names.DECODER], self._per_row[names.DECODER] = ids, 0

    def _read(self) -> Batch:
        """Give each argument its role, and gather those that run along time."""
        for name, x in self.given.items():
            if name != self.main:
                self._assign_role(name, x)
        content: dict[str, Tensor] = {}
        clocks: dict[str, Tensor] = {}
        for name, axes in self.axes.items():
            series = axes.to_batch_first(self.given[name], self._rows)
            is_clock = name != self.main and (self._is_clock(name) or _rises(series))
            (clocks if is_clock else content)[name] = series
        real = self.mask.read(self.given[self.mask.name], self._length) if self.mask else None
        return Batch(content, clocks, torch.arange(self._rows), real)

    def _assign_role(self, name: str, x: Any) -> None:
        if name in names.CACHES and self._is_recurrent_state(x):
            self._per_row[name] = 1
            return
        if not isinstance(x, Tensor) or not x.ndim:
            return
        ours = self._is_of_this_sequence(name, x)
        if ours and not self.mask and (mask := self._padding_mask(name, x)):
            self.mask = mask
        elif ours and self._is_square(name, x):
            self.squares.add(name)
        elif ours and (axes := self._axes_of(name, x)):
            self.axes[name] = axes
        elif (axis := self._row_axis(name, x)) is not None:
            self._per_row[name] = axis

    def _is_of_this_sequence(self, name: str, x: Tensor) -> bool:
        if name in ("labels", "targets") and not x.is_floating_point():
            return bool(x.shape == self.given[self.main].shape)  # the next token of each token
        return names.is_of_other_sequence(name) == names.is_of_other_sequence(self.main)

    def _is_recurrent_state(self, x: Any) -> bool:
        """`(layers, B, width)`, or an LSTM's pair of those."""
        parts = x if isinstance(x, tuple) and x else (x,)
        return all(
            isinstance(p, Tensor) and p.ndim == 3 and p.shape[1] == self._rows != self._length
            for p in parts
        )

    def _row_axis(self, name: str, x: Tensor) -> int | None:
        """The batch axis of an argument that does not run along this sequence."""
        if "mask" in name and "pad" not in name and is_causal(x):
            return None
        usual = (0,) if "mask" in name else (self._batch_dim, 0)
        return next((axis for axis in usual if x.shape[axis : axis + 1] == (self._rows,)), None)

    def _axes_of(self, name: str, x: Tensor) -> Axes | None:
        for batch, time in ((self._batch_dim, self.time_dim), (0, 1)):
            if x.ndim > max(batch, time) and x.shape[time] == self._length:
                if x.shape[batch] == self._rows:
                    return Axes(batch, time)
                if x.shape[batch] == 1:
                    return Axes(batch, time, is_shared=True)
        is_shared = self._is_clock(name) and len(x) == self._length
        return Axes(None, 0, is_shared=True) if is_shared and (x != x[0]).any() else None

    def _is_square(self, name: str, x: Tensor) -> bool:
        return x.shape[-2:] == (self._length, self._length) and ("mask" in name or "bias" in name)

    def _square_for(self, square: Tensor, batch: Batch) -> Tensor:
        square = resized_square(square, batch.length)
        if square.ndim > 2 and len(square) % self._rows == 0:  # (B, ...), or (B * H, ...)
            square = torch.unflatten(square, 0, (self._rows, -1))[batch.origins].flatten(0, 1)
        return square


def _checked_tokens(name: str, tokens: object, time_dim: int) -> Tensor:
    if not isinstance(tokens, Tensor) or tokens.ndim < 2 or not tokens.numel():
        got = tuple(tokens.shape) if isinstance(tokens, Tensor) else type(tokens).__name__
        raise InputError(
            f"The example's {name!r} must be a tensor of (batch, time) or "
            f"(batch, time, ...), got {got}. For a single sequence x, pass x[None]."
        )
    if not isinstance(time_dim, int) or not -tokens.ndim <= time_dim < tokens.ndim:
        raise InputError(
            f"time_dim={time_dim!r} is not an axis of {tuple(tokens.shape)}. Pass 1 for "
            "(batch, time, ...), 0 for (time, batch, ...) or -1 for (batch, channels, time)."
        )
    return tokens


def _rises(series: Tensor) -> bool:
    """Whether it is a clock by its values: too long a rise to be chance."""
    return series.ndim == 2 and series.shape[1] > 7 and bool((series.diff(dim=1) > 0).all())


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
        if odd := [name for name in example if not isinstance(name, str)]:
            raise InputError(
                f"The example's keys must be the names of arguments, got {odd[0]!r}. To pass "
                "arguments by position, use a tuple."
            )
        return dict(example), []
    values = [example] if isinstance(example, Tensor) else example
    if not isinstance(values, tuple | list):
        raise InputError(
            f"The example must be a tensor, a dict of arguments or a tuple of them, got "
            f"{type(example).__name__}. Pass one batch, as the model takes it."
        )
    labels = [*parameters, *(f"argument {i + 1}" for i in range(len(parameters), len(values)))]
    return dict(zip(labels, values, strict=False)), labels[: len(values)]
