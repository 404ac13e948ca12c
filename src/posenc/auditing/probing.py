"""Trying a model's positions and masks on it, to find the forms that it takes and uses."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from posenc.auditing import names
from posenc.auditing.batches import generator, is_increasing, uneven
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
