"""Trying a model's positions and masks on it, to find the forms that it takes and uses."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor

from posenc.auditing import names
from posenc.auditing.batches import Batch, generator, is_increasing, uneven
from posenc.auditing.inputs import InputAxes
from posenc.auditing.masks import MaskSpec
from posenc.auditing.outputs import change
from posenc.auditing.padded import padding_effect, padding_sides
from posenc.auditing.profile import PositionArgument, Profile
from posenc.auditing.runner import Runner


def probe_arguments(runner: Runner, profile: Profile) -> tuple[Runner, Profile]:
    """A runner that can pass what the example omits, and the profile with its `positions`."""
    runner = runner.with_inputs(mask=runner.inputs.mask or _find_mask(runner, profile))
    arguments = [PositionArgument(name, given=True) for name in profile.base.positions]
    for name in runner.inputs.omitted_positions:
        if found := _find_positions(runner, profile, name):
            runner, argument = found
            arguments.append(argument)
    measured = tuple(_with_effect(runner, profile, argument) for argument in arguments)
    return runner, replace(profile, positions=measured)


def _find_mask(runner: Runner, profile: Profile) -> MaskSpec | None:
    """The form of mask that hides padding from this model, or else the first that it accepts.

    A name does not say whether true means real or padding, nor what shape is wanted.
    """
    batch, tolerance = profile.three_rows, profile.noise.tolerance
    plain = runner.run(batch)
    ranked: list[tuple[int, MaskSpec]] = []
    for mask in runner.inputs.possible_masks:
        masked = runner.with_inputs(mask=mask)
        whole = masked.attempt(replace(batch, real=batch.real_tokens))
        if whole is None or whole.shape != plain.shape:
            continue
        neutral = change(plain, whole) <= tolerance
        if neutral and not ranked and _is_ignored(masked, batch, whole):
            return mask  # as any other form would be
        effects = (
            padding_effect(masked, profile, batch, side, batch.length // 2)
            for side in padding_sides(mask)
        )
        hides = [effect.leak <= tolerance for effect in effects if effect]
        if hides and (neutral or all(hides)):
            if neutral and all(hides):
                return mask
            ranked.append((2 * neutral + sum(hides), mask))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _is_ignored(runner: Runner, batch: Batch, unmasked: Tensor) -> bool:
    """Whether the model's only mask has no effect at all, as Whisper's has none."""
    if len({mask.name for mask in runner.inputs.possible_masks}) > 1:
        return False
    real = (torch.arange(batch.length) % (batch.length - 1) > batch.length // 2).expand(
        batch.rows, -1
    )
    out = runner.attempt(replace(batch, real=real))
    return out is not None and not change(unmasked, out)


def _find_positions(
    runner: Runner, profile: Profile, name: str
) -> tuple[Runner, PositionArgument] | None:
    """Best is the form that repeats the output without it: RoBERTa, for one, counts from 2."""
    shapes = [InputAxes(0, 1), InputAxes(None, 0, is_shared=True)]
    shapes += [InputAxes(1, 0)] if runner.inputs.time_dim == 0 else []
    dtypes = (torch.float32, torch.long) if name in names.TIMES else (torch.long, torch.float32)
    accepted = None
    for dtype in dtypes:
        for axes in shapes:
            candidate = runner.with_inputs(axes=runner.inputs.axes | {name: axes})
            for start in dict.fromkeys((0, (profile.sampler.pad_id or 0) + 1)):
                argument = PositionArgument(name, False, start, dtype)
                out = candidate.attempt(argument.explicit(profile.base))
                if out is None or out.shape != profile.reference.shape:
                    break
                if change(profile.reference, out) <= profile.noise.tolerance:
                    return candidate, argument
                accepted = accepted or (candidate, argument)
    return accepted


def _with_effect(runner: Runner, profile: Profile, argument: PositionArgument) -> PositionArgument:
    base = argument.explicit(profile.base)
    reference, effect = runner.run(base), None
    # Calls of one shape round alike, so in half precision any change at all shows a use.
    least = 0 if profile.noise.is_coarse else profile.noise.floor
    for values in _other_spacings(argument.values(base)):
        if (out := runner.attempt(base.with_positions(argument.name, values))) is not None:
            effect = max(effect or 0, change(reference, out))
            if effect > least:
                return replace(argument, effect=effect, used=True)
    return replace(argument, effect=effect)


def ignored_axes(runner: Runner, profile: Profile, name: str) -> list[int]:
    """Of positions on several axes, those that vary in the example and have no effect at all."""
    given, base = runner.inputs.example.positions[name], profile.base
    if given.ndim != 3:
        return []
    values = base.positions[name]
    before, ignored = runner.run(base.with_positions(name, values)), []
    # Of four, the first is for transformers' masks, and not for its encoding.
    for axis in range(int(profile.from_library and given.shape[2] == 4), given.shape[2]):
        outputs = []
        for other in _other_spacings(values[..., axis]):
            moved = values.select_scatter(other.to(values), 2, axis)
            if not torch.equal(moved, values):
                outputs.append(runner.attempt(base.with_positions(name, moved)))
        changes = [change(before, out) for out in outputs if out is not None]
        if changes and not any(changes) and given[..., axis].diff(dim=1).any():
            ignored.append(axis)
    return ignored


def confused_axes(runner: Runner, profile: Profile, name: str) -> tuple[int, int] | None:
    """Two axes of the positions that can trade places without effect, as when they are summed."""
    given, base = runner.inputs.example.positions[name], profile.base
    if given.ndim != 3:
        return None
    # The example's own values, so that they stay inside any table, but in no special pattern.
    columns = given[0].unbind(1)
    picks = torch.randint(given.shape[1], (len(columns), base.length), generator=generator(0))
    values = torch.stack([x[at] for x, at in zip(columns, picks, strict=True)], dim=1)
    values = values.expand(base.rows, -1, -1)
    before = runner.run(base.with_positions(name, values))
    least = min(profile.noise.floor, 1e-3 * change(profile.reference, before))
    varying = [axis for axis, x in enumerate(columns) if x.diff().any()]
    for first, second in combinations(varying, 2):
        order = list(range(len(columns)))
        order[first], order[second] = second, first
        out = runner.attempt(base.with_positions(name, values[..., order]))
        if out is not None and change(before, out) < least and not values[..., order].equal(values):
            return first, second
    return None


def _other_spacings(positions: Tensor) -> Iterator[Tensor]:
    steps = torch.arange(positions.shape[1])
    if is_increasing(positions):
        yield uneven(positions)
        yield positions[:, steps // 2]  # stays inside a table
        yield uneven(positions, 100_003)  # moves a calendar whose unit is coarser than the gaps
    else:
        yield positions[:, torch.randperm(len(steps), generator=generator(0))]
        yield positions + 1
        yield torch.zeros_like(positions)
