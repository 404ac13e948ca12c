"""A model and its reference, called on the same input though their arguments may differ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from posenc.auditing import names
from posenc.auditing.arguments import guess_inputs
from posenc.auditing.batches import Batch
from posenc.auditing.context import Context
from posenc.auditing.inputs import InputSpec
from posenc.auditing.outputs import change
from posenc.auditing.state import modules_of, tensors_of

_LEAST = 2e-5  # two right programs order their sums differently
_ROUNDING_DOUBLES = 128  # positions; float32 angles get less exact as they grow


def reference_inputs(reference: Any, inputs: InputSpec) -> InputSpec:
    """The model's example, under the names and in the dtype that `reference` takes."""
    given, parameters = inputs.given, names.parameters_of(reference)
    weights = (x for _, x in tensors_of(modules_of(reference)) if isinstance(x, torch.nn.Parameter))
    if (weight := next((x for x in weights if x.is_floating_point()), None)) is not None:
        values = {name: given[name] for name in inputs.example.content}
        given = given | {
            name: x.to(weight.dtype) for name, x in values.items() if x.is_floating_point()
        }
    renamed = dict(zip(inputs.positional, parameters, strict=False))
    if not inputs.as_dict and parameters:
        roles = {inputs.main: tuple(parameters)} | dict.fromkeys(
            inputs.example.positions, (*names.POSITIONS, *names.TIMES)
        )
        roles |= {inputs.mask.name: names.MASKS} if inputs.mask else {}
        for name in given.keys() - parameters.keys() - renamed.keys():
            if usual := [other for other in roles.get(name, ()) if other in parameters]:
                renamed[name] = usual[0]
    example: Mapping[str, Any] | list[Any] = {
        renamed.get(name, name): x for name, x in given.items()
    }
    if len(inputs.positional) == len(given) > len(parameters):  # as for `lambda *args`
        example, main = list(given.values()), None
    else:
        main = renamed.get(inputs.main, inputs.main)
    time_dim = 1 if inputs.grid else inputs.time_dim
    return guess_inputs(reference, example, time_dim=time_dim, inputs=main)


@dataclass(frozen=True)
class Pair:
    model: Context
    reference: Context

    def tolerance(self, position: float) -> float:
        """For an input that reaches as far as `position`."""
        noises = self.model.profile.noise, self.reference.profile.noise
        tolerance = max(_LEAST, *(noise.tolerance for noise in noises))
        if any(noise.is_coarse for noise in noises):  # the weights have been rounded too
            return 2 * tolerance
        return tolerance * (1 + position / _ROUNDING_DOUBLES)

    def for_reference(self, batch: Batch) -> Batch:
        """`batch`, whose arguments go by their roles."""
        theirs = self.reference.profile
        pairs = zip(theirs.base.content.items(), batch.content.values(), strict=False)
        content = {name: x.to(like.dtype) for (name, like), x in pairs}
        own = [arg.name for arg in self.model.profile.positions if arg.name in batch.positions]
        positions = {
            arg.name: batch.positions[arg.name if arg.name in own else name]
            for arg, name in zip(theirs.positions, own, strict=False)
        }
        return replace(batch, content=content, positions=positions)

    def gap(self, batch: Batch, theirs: Batch | None = None) -> float | None:
        """How far the real tokens' outputs are apart.

        It is infinite if only the model raises, and None if the reference does.
        """
        expected = self.reference.runner.attempt(self.for_reference(theirs or batch))
        if expected is None:
            return None
        out = self.model.runner.attempt(batch)
        if out is None or out.shape != expected.shape:
            return math.inf
        out = out.to(expected.device)
        if self.model.runner.outputs.kind != "tokens" or out.shape[:2] != batch.tokens.shape[:2]:
            return change(expected, out)
        # A fault that starts late has touched only the last tokens.
        real = batch.real_tokens
        return max(change(expected[real], out[real]), change(expected[:, -1], out[:, -1]))

    def parts(self, batch: Batch, position: float | None = None) -> float | None:
        """The gap, if it is more than rounding."""
        gap = self.gap(batch)
        return gap if gap and gap > self.tolerance(position or batch.length) else None
