"""What an audit returns."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from torch import Tensor

Status = Literal["pass", "warn", "fail", "skip"]

_CENTRAL = ("order", "batch")  # without these, to have found nothing says little


@dataclass(frozen=True)
class Finding:
    """One check's answer.

    `status` is "pass", "fail" for a bug, "warn" for a limit of the design, or "skip" where the
    check does not apply. `evidence` says what was measured, `advice` gives the likely cause and
    its fix, and `measures` holds the figures behind the words.
    """

    status: Status
    evidence: str
    advice: str = ""
    measures: dict[str, Any] = field(default_factory=dict)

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
    # For each kind of attention layer: its words, and one head's scores on a repeated token.
    attention: tuple[tuple[str, Tensor], ...] = ()


@dataclass(frozen=True, repr=False)
class AuditReport:
    """What `posenc.audit` found.

    `findings` holds a `Finding` for each check, by name. `model` is the model's name, `notes` say
    how it was called, and `exhibits` are the position codes that the page of `--out` draws.
    """

    model: str
    findings: dict[str, Finding]
    notes: tuple[str, ...] = ()
    exhibits: Exhibits = field(default_factory=Exhibits, compare=False)

    @property
    def ok(self) -> bool:
        """Whether no check failed. Warnings do not count."""
        return not self._with("fail")

    @property
    def summary(self) -> str:
        """The verdict in one line, with what was not checked."""
        failed, warned, skipped = (", ".join(self._with(s)) for s in ("fail", "warn", "skip"))
        verdict = "No position bug was found."
        if failed:
            verdict = f"Position bugs found in: {failed}."
        elif missing := [check for check in _CENTRAL if check in self._with("skip")]:
            verdict = f"Inconclusive: the {missing[0]} check could not run."
        verdict += f" Limits to know of: {warned}." if warned else ""
        return verdict + (f" Not checked: {skipped}." if skipped else "")

    def raise_for_failures(self) -> None:
        """Raise `AssertionError` with the evidence and the advice of every failed check."""
        __tracebackhide__ = True  # pytest then points at the caller
        if failures := self._with("fail"):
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
        return f"Position audit of {self.model}\n{_lines(self.findings)}\n{self.summary}"

    def _with(self, status: Status) -> dict[str, Finding]:
        return {check: found for check, found in self.findings.items() if found.status == status}


def percent(change: float) -> str:
    """A relative change, to two digits."""
    if not math.isfinite(change):
        return "an undefined amount (NaN or infinity)"
    if 0 < change < 1e-6:
        return "less than 0.0001%"
    return f"{100 * change:,.0f}%" if change >= 0.1 else f"{100 * change:.2g}%"


def _lines(findings: dict[str, Finding]) -> str:
    """A line for each finding, with its advice beneath the evidence."""
    lines = []
    for check, found in findings.items():
        label = f"{check:<9} {found.status}  "
        lines.append(label + found.evidence)
        if found.advice:
            lines.append(" " * len(label) + found.advice)
    return "\n".join(lines)
