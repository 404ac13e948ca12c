"""Inputs in one batch-first form, and new ones drawn from the user's example."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

SHORTEST = 8  # tokens; fewer leave too little to shuffle


@dataclass(frozen=True)
class Batch:
    """The arguments that run along time, by name."""

    content: dict[str, Tensor]  # (B, T, ...) each: what the tokens are; the main input is first
    clocks: dict[str, Tensor]  # (B, T, ...) each: when they are
    origins: Tensor  # (B,): the example's row that lends each row its other arguments
    real: Tensor | None = None  # (B, T), false for padding

    @property
    def tokens(self) -> Tensor:
        return next(iter(self.content.values()))

    @property
    def rows(self) -> int:
        return self.tokens.shape[0]

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    @property
    def real_tokens(self) -> Tensor:
        """`real`, or all true where there is no padding."""
        return torch.ones(self.rows, self.length).bool() if self.real is None else self.real

    def with_tokens(self, tokens: Tensor) -> Self:
        """The same batch with another main input."""
        return replace(self, content=self.content | {next(iter(self.content)): tokens})

    def reordered(self, order: Tensor) -> Self:
        """The tokens moved across positions that stay where they are."""
        return replace(self, content={name: x[:, order] for name, x in self.content.items()})

    def at(self, steps: Tensor | slice) -> Self:
        """The tokens at `steps`, each with its own position."""
        return self._indexed((slice(None), steps), self.origins)

    def span(self, start: int, stop: int) -> Self:
        return self.at(slice(start, stop))

    def with_rows(self, index: Tensor) -> Self:
        return self._indexed((index,), self.origins[index])

    def with_clock(self, name: str, clock: Tensor) -> Self:
        # transformers reads uneven positions as packed documents unless it is also given a mask.
        return replace(self, clocks=self.clocks | {name: clock}, real=self.real_tokens)

    def mixed(self, other: "Batch", where: Tensor) -> Self:
        """The tokens of `other` where `where`, `(B or 1, T or 1)`, is true."""
        content = {
            name: torch.where(along(where, x), other.content[name], x)
            for name, x in self.content.items()
        }
        return replace(self, content=content)

    def _indexed(self, index: tuple[Tensor | slice, ...], origins: Tensor) -> Self:
        return replace(
            self,
            content={name: x[index] for name, x in self.content.items()},
            clocks={name: x[index] for name, x in self.clocks.items()},
            origins=origins,
            real=None if self.real is None else self.real[index],
        )


def along(flags: Tensor, x: Tensor) -> Tensor:
    """`flags`, `(B, T)`, shaped to broadcast against `x`, `(B, T, ...)`."""
    return flags.reshape(*flags.shape, *[1] * (x.ndim - 2)).to(x.device)


def generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def is_ramp(clock: Tensor) -> bool:
    """Whether a clock is one number per token, and never runs backwards."""
    return clock[0, 0].numel() == 1 and bool((clock[:, 1:] >= clock[:, :-1]).all())


def usual_gap(clock: Tensor) -> Tensor:
    """The median step forward, or 1 if it never moves."""
    gaps = clock.diff(dim=1)
    return gaps[gaps > 0].median() if (gaps > 0).any() else clock.new_ones(())


class Source:
    """Makes batches of any size that look like the example, so that the model accepts them."""

    def __init__(self, example: Batch, pad_id: int | None, vocabulary: int | None) -> None:
        example = _varied(_without_padding(example), vocabulary)
        # Pad ids and missing values are not drawn, and those in the example are replaced.
        tokens = example.tokens.reshape(example.rows, example.length, -1).cpu()
        usable = tokens.isfinite().any(-1)
        if pad_id is not None and not tokens.is_floating_point():
            usable = (tokens != pad_id).any(-1)
        usable = usable if usable.sum() > 1 else torch.ones_like(usable)
        self._pool = {name: x[usable] for name, x in example.content.items()}
        self._example = example
        self._example = example.mixed(self.draw(example.rows, example.length, seed=99), ~usable)

    def own(self, rows: int, length: int) -> Batch:
        """The example's own rows, repeated in time if need be, and drawn ones after those."""
        example = self._example
        drawn = self.draw(rows, length, seed=0)
        index, steps = torch.arange(rows) % example.rows, torch.arange(length) % example.length
        content = {name: x[index][:, steps] for name, x in example.content.items()}
        is_own = torch.arange(rows)[:, None] < example.rows
        return drawn.mixed(replace(drawn, content=content), is_own)

    def draw(self, rows: int, length: int, seed: int) -> Batch:
        """The example's tokens in random places. Another seed gives other tokens."""
        size = len(next(iter(self._pool.values())))
        picks = torch.randint(size, (rows, length), generator=generator(seed))
        index = torch.arange(rows) % self._example.rows
        return Batch(
            {name: pool[picks] for name, pool in self._pool.items()},
            {name: _continued(x[index], length) for name, x in self._example.clocks.items()},
            self._example.origins[index],
        )


def _without_padding(example: Batch) -> Batch:
    """The rows that have no padding, or else the real part of the longest row."""
    if example.real is None or example.real.sum(1).max() < 2:
        return replace(example, real=None)
    whole = example.real.all(1)
    if whole.any():
        return replace(example.with_rows(whole.nonzero()[:, 0]), real=None)
    longest = example.with_rows(example.real.sum(1).argmax()[None])
    return replace(longest.at(longest.real_tokens[0]), real=None)


def _varied(example: Batch, vocabulary: int | None) -> Batch:
    """Random tokens in place of a dummy such as `zeros(2, 16)`, which no shuffle would change."""
    if example.length == 1:
        example = example.at(torch.zeros(SHORTEST, dtype=torch.long))
    tokens = example.tokens
    if (tokens.nan_to_num() == tokens[:, :1].nan_to_num()).all():
        if tokens.is_floating_point():
            fresh = torch.randn(tokens.shape, generator=generator(0))
        else:
            fresh = torch.randint(min(vocabulary or 2, 100), tokens.shape, generator=generator(0))
        example = example.with_tokens(fresh.to(tokens))
    steps = torch.arange(example.length)[None]
    clocks = {
        name: along(steps, x).expand_as(x).to(x) if x.ndim == 2 and _is_dummy(x) else x
        for name, x in example.clocks.items()
    }
    return replace(example, clocks=clocks)


def _is_dummy(clock: Tensor) -> bool:
    return bool((clock == 0).all() or (clock == 1).all())


def _continued(clock: Tensor, length: int) -> Tensor:
    """`clock` at `length`: a rising one goes on with the same gaps, and any other repeats."""
    have = clock.shape[1]
    if length <= have or have < 2 or not is_ramp(clock):
        return clock[:, torch.arange(length) % have]
    gaps = clock.diff(dim=1)[:, torch.arange(length - have) % (have - 1)]
    return torch.cat((clock, clock[:, -1:] + gaps.cumsum(1).to(clock.dtype)), dim=1)
