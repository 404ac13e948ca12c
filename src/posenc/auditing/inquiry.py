"""What every check is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from posenc.auditing.clocks import Clock
from posenc.auditing.codes import Code, long_codes
from posenc.auditing.decoding import Step
from posenc.auditing.findings import Finding
from posenc.auditing.frequencies import Ladder
from posenc.auditing.subject import Refused, Subject, one_line


@dataclass(frozen=True)
class Budget:
    """How far the length check may go."""

    tokens: int
    seconds: float
    gigabytes: float


@dataclass(frozen=True)
class Check:
    ask: Callable[["Inquiry"], Finding]
    # Half precision drowns small effects, so a check sees such a model in float32, unless it is
    # about the model's own arithmetic.
    in_own_dtype: bool = False


@dataclass
class Inquiry:
    """One audit: the model, what is known of it, the caller's options and the findings so far."""

    subject: Subject
    clocks: list[Clock]
    ladders: list[Ladder]
    budget: Budget
    step: Step | None
    may_fuse: bool  # whether torch's fused layers are on outside the audit
    checks: Mapping[str, Check]
    progress: Callable[[str], object]
    _findings: dict[str, Finding] = field(default_factory=dict, init=False)

    def finding(self, check: str) -> Finding:
        """The answer of a check, which runs when it is first asked for."""
        if check not in self._findings:
            self.progress(check)
            try:
                found = self.checks[check].ask(self)
            except Refused as refusal:
                found = Finding("skip", f"The model raised during this check: {refusal}.")
            except (IndexError, RuntimeError) as error:  # an odd output must not cost the others
                found = Finding("skip", f"This check cannot handle the model: {one_line(error)}.")
            self._findings[check] = found
        return self._findings[check]

    @property
    def sees_order(self) -> bool:
        return self.finding("order").status in ("pass", "warn")

    @property
    def reach(self) -> int:
        """The longest input that is known to run."""
        return int(self.finding("length").measures.get("longest", self.subject.base.length))

    @cached_property
    def codes(self) -> list[Code]:
        """The position codes of a long input."""
        return long_codes(self.subject, self.reach)
