"""`posenc.audit`: find position bugs in a model that already exists."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from posenc.checks.auditing.arguments import Convention
from posenc.checks.auditing.findings import AuditReport
from posenc.checks.auditing.length import Budget
from posenc.checks.auditing.running import run_audit
from posenc.errors import InputError


def audit(
    model: Callable[..., Any],
    example: Tensor | Mapping[str, Any] | Sequence[Any],
    *,
    time_dim: int = 1,
    inputs: str | None = None,
    positions: str | None = None,
    mask: str | None = None,
    output: Callable[[Any], Any] | None = None,
    step: Callable[[Tensor, Any], tuple[Any, Any]] | None = None,
    max_length: int = 8192,
    seconds: float = 60,
    gigabytes: float = 4,
    progress: Callable[[str], None] | None = None,
) -> AuditReport:
    """Check how `model` treats position, with forward passes alone, and leave it as it was.

    `example` is one batch as the model takes it: values `(B, T, ...)` or token ids `(B, T)`, or a
    dict or tuple of arguments. `time_dim` is its time axis; the batch is the first other axis.

    The tokens, the positions and the padding mask are found by their usual names. `inputs`,
    `positions` and `mask` name them otherwise. `output` picks the tensor to compare out of what
    the model returns. `step(new_tokens, cache) -> (output, cache)` decodes through a cache that
    the audit cannot drive by itself, starting from None.

    The length check stops before it would pass `max_length` tokens, `seconds` or `gigabytes`.
    `progress` is called with the name of each check as it starts.
    """
    if not callable(model) or isinstance(model, type):
        got = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise InputError(
            f"model must be a module or a function, got {got}. Build or load it first."
        )
    for name, value in (("max_length", max_length), ("seconds", seconds), ("gigabytes", gigabytes)):
        if not isinstance(value, int | float) or not value > 0:
            raise InputError(f"{name} must be a positive number, got {value!r}.")
    for name, told in (("inputs", inputs), ("positions", positions), ("mask", mask)):
        if not isinstance(told, str | None):
            raise InputError(
                f"{name}= is the name of an argument of the model, got {type(told).__name__}. "
                "Put the tensor itself in the example, as a dict of arguments."
            )
    convention = Convention(
        model, example, time_dim=time_dim, inputs=inputs, positions=positions, mask=mask
    )
    return run_audit(
        model,
        convention,
        output=output,
        step=step,
        budget=Budget(int(max_length), seconds, gigabytes),
        progress=progress or (lambda check: None),
    )
