"""What every check is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from posenc.auditing import names
from posenc.auditing.attention.layers import Layer, read_layers, with_masks_at
from posenc.auditing.codes import Code, long_codes
from posenc.auditing.decoding import Step
from posenc.auditing.findings import Finding
from posenc.auditing.outputs import change
from posenc.auditing.profile import Profile
from posenc.auditing.profiling import profile_decoder
from posenc.auditing.runner import ModelError, Runner, one_line

_WINDOWS = 1100  # tokens, to show a window of 1,024


@dataclass(frozen=True)
class Options:
    """What the caller of `posenc.audit` asks of the checks."""

    max_length: int
    seconds: float
    gigabytes: float
    step: Step | None
    causal: bool | None
    progress: Callable[[str], object]


@dataclass(frozen=True)
class Check:
    run: Callable[["Context"], Finding]
    # Half precision drowns small effects, so a check sees such a model in float32, unless it is
    # about the model's own arithmetic.
    in_own_dtype: bool = False
    passes_by_no_change: bool = False  # which proves nothing where no change could be seen


@dataclass(frozen=True)
class Context:
    """A way to run the model, what is known of it, and the answers of the other checks."""

    runner: Runner
    profile: Profile
    options: Options
    may_fuse: bool  # whether torch's fused layers are on outside the audit
    checks: Mapping[str, Check]
    own_dtype: "Context | None" = None  # the model as it is, while this one runs it in float32
    _findings: dict[str, Finding] = field(default_factory=dict)  # shared with its copies

    def on(self, runner: Runner, profile: Profile) -> Self:
        """The same audit, with the model run in another way."""
        return replace(self, runner=runner, profile=profile)

    def finding(self, check: str) -> Finding:
        """The answer of a check, which runs when it is first asked for."""
        if check not in self._findings:
            self.options.progress(check)
            ctx = self.own_dtype if self.checks[check].in_own_dtype else None
            try:
                found = self.checks[check].run(ctx or self)
            except ModelError as error:
                found = Finding("skip", f"The model raised during this check: {error}.")
            except (IndexError, RuntimeError) as error:  # an odd output must not cost the others
                found = Finding("skip", f"This check cannot handle the model: {one_line(error)}.")
            if (
                found.status == "pass"
                and self.checks[check].passes_by_no_change
                and self.ignores_tokens
            ):
                found = Finding("skip", "Even other tokens leave the output within its noise.")
            self._findings[check] = found
        return self._findings[check]

    @cached_property
    def content_effect(self) -> float:
        """What other tokens do to the output: the yardstick for a large effect."""
        other = self.runner.run(self.profile.sampler.resample(self.profile.base))
        return change(self.profile.reference, other)

    @property
    def ignores_tokens(self) -> bool:
        try:
            return self.content_effect <= self.profile.noise.floor
        except ModelError:
            return False

    @property
    def sees_order(self) -> bool:
        return self.finding("order").status in ("pass", "warn")

    @property
    def longest(self) -> int:
        """The longest input that is known to run."""
        return int(self.finding("length").measures.get("longest", self.profile.base.length))

    def affordable(self, length: int) -> int:
        """`length`, or the longest below it that is known to run."""
        return min(length, self.longest) // (step := self.profile.length_step or 1) * step

    @cached_property
    def decoder(self) -> "Context":
        """The same audit, of the decoder if the model is an encoder-decoder."""
        inputs = self.runner.inputs
        if self.options.step or inputs.main == names.DECODER or names.DECODER not in inputs.given:
            return self
        return self.on(*profile_decoder(self.runner, self.profile))

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """How position enters each attention layer."""
        return read_layers(self.runner, self.profile)

    @cached_property
    def layers_with_windows(self) -> tuple[Layer, ...]:
        """The same, with the masks of a long input."""
        length = 0 if self.profile.cross_axes else self.affordable(_WINDOWS)
        return with_masks_at(self.runner, self.profile, self.layers, length)

    @cached_property
    def codes(self) -> list[Code]:
        """The position codes of a long input."""
        return long_codes(self.runner, self.profile, self.longest)
