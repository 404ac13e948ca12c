"""The model under audit: calls in one form, each from the same state, and their noise."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from posenc.auditing import names
from posenc.auditing.arguments import Convention
from posenc.auditing.batches import SHORTEST, Batch, Source
from posenc.auditing.modes import HALVES, Bounds, Jitter, Mode, NoDropout, Widen
from posenc.auditing.outputs import Layout, change, find_layout, main_tensor
from posenc.auditing.state import Snapshot, seed_all, tensors_of
from posenc.core.errors import InputError

_MOST_IDS = 32  # of a long text, for the checks that need no length
_MOST_WIDENED = 600_000_000  # weights, which take 2.4 GB in float32
_MOST_COMPARED = 4096  # logits of a large vocabulary
_COARSE = 1e-3  # noise above this is that of half precision, or of sampling


class Refused(Exception):
    """The model raised. The message is the model's own, on one line."""


@dataclass(frozen=True)
class Noise:
    """How much the output moves, relative to its size, when nothing of substance changes."""

    rounding: float
    randomness: float  # between two calls with different seeds

    @property
    def level(self) -> float:
        return max(self.rounding, self.randomness)

    @property
    def is_coarse(self) -> bool:
        """Whether a weak but real use of position could hide in it."""
        return self.level > _COARSE

    @property
    def floor(self) -> float:
        """A change that had to happen did not, if it is below this."""
        return 3 * self.level

    @property
    def tolerance(self) -> float:
        """A change that must not happen did, if it is above this."""
        return max(min(30 * self.level, 10 * _COARSE), self.floor)


class Subject:
    """A model that is run on `Batch`es. `base` is the small one from which the checks start."""

    reference: Tensor  # the output for `base`
    noise: Noise
    dtype: torch.dtype  # the coarsest that it computes in
    seconds: float  # that one call on `base` takes
    any_rows: bool  # whether it takes batches of other sizes
    stride: int | None  # the smallest change of length that it takes; None if it takes one length

    def __init__(
        self,
        model: Callable[..., Any],
        modules: dict[str, nn.Module],
        convention: Convention,
        output: Callable[[Any], Any] | None,
        *,
        wide: bool = False,
    ) -> None:
        self.model, self.modules, self.convention = model, modules, convention
        self._output = output
        self._start = Snapshot(modules.values())
        self._wide = wide
        self.drops_out = False  # even in evaluation mode
        self.config: Any = getattr(next(iter(modules.values()), model), "config", None)
        table = next((m for m in modules.values() if isinstance(m, nn.Embedding)), None)
        pad_id = getattr(self.config, "pad_token_id", getattr(table, "padding_idx", None))
        self.pad_id = pad_id if isinstance(pad_id, int) and pad_id >= 0 else None
        self.source = Source(
            convention.example, self.pad_id, getattr(table, "num_embeddings", None)
        )
        self.base, shape = self._first_batch()
        self.any_rows, self.stride, self.layout = self._try_sizes(shape)
        self._measure()
        if self.noise.randomness:
            self.drops_out = True
            self._measure()

    def call(
        self,
        arguments: dict[str, Any],
        mode: Mode | None = None,
        *,
        method: Callable[..., Any] | None = None,
    ) -> Any:
        """What the model, or one of its methods, returns from the state that it is in."""
        with ExitStack() as stack:
            if self.convention.device.type != "cpu":
                stack.enter_context(Bounds())
            if self.drops_out:
                stack.enter_context(NoDropout())
            if self._wide:
                stack.enter_context(Widen(self.convention.device))
                arguments = {
                    name: x.float() if isinstance(x, Tensor) and x.dtype in HALVES else x
                    for name, x in arguments.items()
                }
            if mode:
                stack.enter_context(mode)
            try:
                if method:
                    return method(**arguments)
                return self.convention.call(self.model, arguments)
            except Exception as error:
                raise Refused(one_line(error)) from error

    def through(self, convention: Convention) -> "Subject":
        """The same model, with another of its inputs as the sequence."""
        self.reset()
        return Subject(self.model, self.modules, convention, self._output, wide=self._wide)

    def reset(self, seed: int = 0) -> None:
        """Undo whatever earlier calls left in the model, and seed the generators."""
        self._start.restore()
        seed_all(seed, self.convention.device)

    def read(self, result: Any, rows: int, *, whole: bool = False) -> Tensor:
        """The output in `result`, batch first. Of token logits, a sample serves to compare."""
        try:
            out = self.layout.arrange(self._tensor_in(result), rows)
        except (IndexError, RuntimeError, TypeError) as error:  # it may squeeze a batch of one
            raise Refused("its output has other axes than it has for the example") from error
        if whole or out.ndim != 3 or self.base.tokens.is_floating_point():
            return out
        return out[..., :: math.ceil(out.shape[2] / _MOST_COMPARED)]

    def run(
        self, batch: Batch, mode: Mode | None = None, *, seed: int = 0, whole: bool = False
    ) -> Tensor:
        """The output for `batch`, as if no call had gone before. Raises `Refused`."""
        self.reset(seed)
        out = self.read(self.call(self.convention.arguments(batch), mode), batch.rows, whole=whole)
        return out if whole else out.clone()  # the model may reuse the memory

    def attempt(self, batch: Batch) -> Tensor | None:
        """`run`, or None if the model raises."""
        try:
            return self.run(batch)
        except Refused:
            return None

    def other(self, like: Batch, seed: int = 1) -> Batch:
        """`like` with other tokens in it."""
        return replace(like, content=self.source.draw(like.rows, like.length, seed).content)

    @property
    def three_rows(self) -> Batch:
        """Enough rows to move them about, if the model takes that many; otherwise `base`."""
        return self.source.own(3, self.base.length) if self.any_rows else self.base

    @cached_property
    def fewest_rows(self) -> int:
        """The size of batch for long inputs: 1, if the model takes that."""
        alone = self.attempt(self.source.own(1, self.base.length))
        return self.base.rows if alone is None or len(alone) != 1 else 1

    @cached_property
    def content_effect(self) -> float:
        """How much other tokens change the output: the yardstick for a large effect."""
        return change(self.reference, self.run(self.other(self.base)))

    @cached_property
    def flow(self) -> tuple[bool, bool]:
        """Whether tokens affect the outputs of later tokens, and whether of earlier ones."""
        if self.layout.kind != "tokens":
            return True, True
        late = torch.arange(self.base.length) >= self.base.length // 2

        def reaches(changed: Tensor) -> bool:
            out = self.run(self.base.mixed(self.other(self.base), changed[None]))
            return change(self.reference[:, ~changed], out[:, ~changed]) > self.noise.floor

        return reaches(~late), reaches(late)

    @property
    def is_causal(self) -> bool:
        return self.flow == (True, False)

    @property
    def has_shared_signature(self) -> bool:
        """Whether its arguments are a library's, the same whichever of them a model uses."""
        home = getattr(names.forward_of(self.model), "__module__", None) or ""
        return home.partition(".")[0] in ("transformers", "x_transformers")

    @contextmanager
    def widened(self) -> Iterator[bool]:
        """Compute in float32 for a while, where half precision would drown a small effect.

        Yields whether it does: not if the model is wide already, too large, or will not run so.
        """
        halves = {id(x): x for _, x in tensors_of(self.modules) if x.dtype in HALVES}.values()
        if self.dtype not in HALVES or sum(x.numel() for x in halves) > _MOST_WIDENED:
            yield False
            return
        native = self._start, self.reference, self.noise, self.dtype
        self.reset()
        for x in halves:
            x.data = x.data.float()
        self._start, self._wide = Snapshot(self.modules.values()), True
        try:
            if works := self.attempt(self.base) is not None:
                self._measure()
                yield True
        finally:
            (self._start, self.reference, self.noise, self.dtype), self._wide = native, False
            self.reset()
        if not works:
            yield False

    def _measure(self) -> None:
        """Set `reference`, `seconds`, `dtype` and `noise`."""
        began = time.perf_counter()
        self.reference = self.run(self.base)
        self.seconds = time.perf_counter() - began
        jitter = Jitter()
        try:
            rounding = change(self.reference, self.run(self.base, jitter))
        except Refused:
            rounding = 0.0
        dtypes = jitter.dtypes or {
            x.dtype for _, x in tensors_of(self.modules) if x.dtype in HALVES
        }
        dtypes |= {self.reference.dtype}
        self.dtype = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        step = max(torch.finfo(self.dtype).eps, torch.finfo(torch.float32).eps)
        if any("quantized" in type(module).__module__ for module in self.modules.values()):
            step = 2**-6  # of int8, whose scale follows the largest value in the batch
        randomness = change(self.reference, self.run(self.base, seed=1))
        # A product that could not be jittered, as in TorchScript, still rounds.
        least = step if jitter.dtypes or self.dtype in HALVES else 3 * step
        self.noise = Noise(max(rounding if math.isfinite(rounding) else 0, least), randomness)

    def _tensor_in(self, result: Any) -> Tensor:
        try:
            result = self._output(result) if self._output else result
        except Exception as error:
            raise Refused(f"output= raised {one_line(error)}") from error
        if (out := main_tensor(result)) is None:
            raise InputError(
                f"The model returned {type(result).__name__}, with no floating tensor to compare. "
                "Audit the part that gives logits or hidden states, or pick them with output=."
            )
        return out.detach()

    def _raw(self, batch: Batch) -> Tensor:
        self.reset()
        return self._tensor_in(self.call(self.convention.arguments(batch)))

    def _shape_at(self, rows: int, length: int) -> torch.Size | None:
        try:
            return self._raw(self.source.own(rows, length)).shape
        except Refused:
            return None

    def _try_sizes(self, shape: torch.Size) -> tuple[bool, int | None, Layout]:
        """Which sizes the model takes, and how its output of `shape` follows them."""
        rows, length = self.base.rows, self.base.length
        other_rows = self._shape_at(rows + 1, length)
        stride, other_length = None, None
        for step in sorted({1, length, *(length // n for n in (2, 3, 4) if length % n == 0)}):
            second = length - step or 2 * length
            if (found := self._shape_at(rows, second)) is not None:
                stride, other_length = step, (second, found)
                break
        if other_length and other_length[1] == shape:  # one token less may end in the same patch
            halved = self._shape_at(rows, length // 2)
            other_length = other_length if halved is None else (length // 2, halved)
        time_dim = self.convention.time_dim
        layout = find_layout(shape, (rows, length), other_rows, other_length, time_dim)
        return other_rows is not None, stride, layout

    def _first_batch(self) -> tuple[Batch, torch.Size]:
        """A small batch that the model accepts; failing that, one of the example's own size."""
        example = self.convention.example
        length = max(example.length, SHORTEST)
        if not example.tokens.is_floating_point():
            length = min(length, _MOST_IDS)
        sizes = [(2, length), (2, example.length), (example.rows, length)]
        for rows, steps in dict.fromkeys([*sizes, (example.rows, example.length)]):
            batch = self.source.own(rows, steps)
            try:
                out = self._raw(batch)
            except Refused as refusal:
                last = refusal
                continue
            if out.isnan().any() or not out.isfinite().any():
                raise InputError(
                    "The model's output for the example has NaN or is all infinite, so nothing "
                    "can be compared. Check the example's values, and which way round its mask is."
                )
            return batch, out.shape
        raise InputError(
            f"The model raised on the example: {last}. The example must be one batch as the model "
            "takes it: a tensor, or a dict of all the arguments that it needs."
        ) from last.__cause__


def one_line(error: BaseException) -> str:
    """The type and message of `error`, short enough to quote in a sentence."""
    text = " ".join(str(error).split()).rstrip(".")
    text = text if len(text) <= 240 else text[:240] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
