"""What every check is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from posenc.auditing.codes import Code, long_codes
from posenc.auditing.decoding import Step
from posenc.auditing.findings import Finding
from posenc.auditing.profile import Profile
from posenc.auditing.runner import ModelError, Runner, one_line


@dataclass(frozen=True)
class Options:
    """What the caller of `posenc.audit` asks of the checks."""

    max_length: int
    seconds: float
    gigabytes: float
    step: Step | None
    progress: Callable[[str], object]


@dataclass(frozen=True)
class Check:
    run: Callable[["Context"], Finding]
    # Half precision drowns small effects, so a check sees such a model in float32, unless it is
    # about the model's own arithmetic.
    in_own_dtype: bool = False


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
            self._findings[check] = found
        return self._findings[check]

    @property
    def sees_order(self) -> bool:
        return self.finding("order").status in ("pass", "warn")

    @property
    def longest(self) -> int:
        """The longest input that is known to run."""
        return int(self.finding("length").measures.get("longest", self.profile.base.length))

    @cached_property
    def codes(self) -> list[Code]:
        """The position codes of a long input."""
        return long_codes(self.runner, self.profile, self.longest)
