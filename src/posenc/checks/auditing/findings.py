"""What an audit returns."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from torch import Tensor

Status = Literal["pass", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Finding:
    """One check's answer. `fail` is a bug, `warn` a limit of the design, `skip` does not apply."""

    status: Status
    evidence: str  # what was measured, in words
    advice: str = ""  # the likely cause and its fix
    measures: dict[str, Any] = field(default_factory=dict)  # the figures behind the words

    def __post_init__(self) -> None:
        for name, value in self.measures.items():
            if isinstance(value, float) and not math.isfinite(value):
                self.measures[name] = None  # JSON has no infinity


@dataclass(frozen=True)
class Exhibits:
    """What the page draws besides the findings."""

    table: Tensor | None = None  # (T, D): the codes that the model applies to each position
    bias: Tensor | None = None  # (2n + 1, H): on the keys around one query; NaN where hidden
    frequencies: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by where stored


@dataclass(frozen=True, repr=False)
class AuditReport:
    """The findings by check, and `notes` on how the model was called."""

    model: str
    findings: dict[str, Finding]
    notes: tuple[str, ...] = ()
    exhibits: Exhibits = field(default_factory=Exhibits, compare=False)

    @property
    def ok(self) -> bool:
        """Whether no check failed. Warnings do not count."""
        return not self._failures()

    @property
    def summary(self) -> str:
        """The verdict in one line."""
        failed = ", ".join(self._failures())
        warned = ", ".join(c for c, found in self.findings.items() if found.status == "warn")
        verdict = f"Position bugs found in: {failed}." if failed else "No position bug was found."
        return verdict + (f" Limits to know of: {warned}." if warned else "")

    def raise_for_failures(self) -> None:
        """Raise `AssertionError` with the evidence and the advice of every failed check."""
        __tracebackhide__ = True  # pytest then points at the caller
        if failures := self._failures():
            raise AssertionError(f"{self.model} fails the position audit.\n{_lines(failures)}")

    def to_dict(self) -> dict[str, Any]:
        """The document that `posenc audit --json` prints."""
        return {
            "ok": self.ok,
            "model": self.model,
            "findings": {check: asdict(finding) for check, finding in self.findings.items()},
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        return f"Position audit of {self.model}\n{_lines(self.findings)}"

    def _failures(self) -> dict[str, Finding]:
        return {check: found for check, found in self.findings.items() if found.status == "fail"}


def percent(change: float) -> str:
    """A relative change, to two digits."""
    if not math.isfinite(change):
        return "an undefined amount (NaN or infinity)"
    if 0 < change < 1e-5:
        return "less than 0.001%"
    return f"{100 * change:,.0f}%" if change >= 0.1 else f"{100 * change:.2g}%"


def _lines(findings: dict[str, Finding]) -> str:
    return "\n".join(
        f"{check:<9} {found.status}  {found.evidence} {found.advice}".rstrip()
        for check, found in findings.items()
    )
