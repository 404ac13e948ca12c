"""A comparison made ready and checked, before anything is trained or written."""

from dataclasses import dataclass
from typing import Any

import torch

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding
from posenc.study.arms import Arm, Sources, choose_arms
from posenc.study.dispatch import make_task
from posenc.study.identity import arm_key, model_name, run_identity
from posenc.study.models import ModelFactory, as_forward, build_model
from posenc.study.planning import Plan
from posenc.study.task import Task
from posenc.study.trial import Bench, reproducible


@dataclass(frozen=True)
class Setup:
    plan: Plan
    bench: Bench
    arms: list[Arm]
    seeds: int
    keys: dict[str, str]  # for each arm, the name of its trials' files
    informed: list[str]  # the arms that read clock times
    identity: dict[str, Any]  # of the run
    notes: tuple[str, ...]  # on the reading, the plan and the task

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def settings(self) -> dict[str, Any]:
        return self.plan.settings() | {"seeds": self.seeds}


def set_up(
    plan: Plan, sources: Sources | None, seeds: int, factory: ModelFactory | None, device: str
) -> Setup:
    arms = choose_arms(sources, plan.positions)
    training = plan.training
    with reproducible():
        built = {arm.name: _built(arm, training.dim, training.heads) for arm in arms}
    informed = [name for name, encoding in built.items() if encoding.reads_times]
    own = factory is not None or any(arm.own is not None for arm in arms)
    task = make_task(plan, with_times=bool(informed) or own)
    model = "reference" if factory is None else _checked_model(factory, task, arms[0])
    return Setup(
        plan=plan,
        bench=Bench(task, factory, device),
        arms=arms,
        seeds=seeds,
        keys={arm.name: arm_key(arm, built[arm.name], training) for arm in arms},
        informed=informed,
        identity=run_identity(plan, task.name, model),
        notes=(*plan.data.notes, *plan.notes, *task.notes()),
    )


def choose_device(asked: str, on_cluster: bool) -> str:
    """A cluster's workers have devices of their own, so there `auto` is theirs to settle."""
    if asked == "auto":
        return asked
    try:
        device = torch.device(asked)
        if not on_cluster:
            torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise InputError(
            f"The device {asked!r} cannot be used ({reason}). Try --device cpu."
        ) from None
    return str(device)


def _built(arm: Arm, dim: int, heads: int) -> Encoding:
    """Any length shows whether an encoding can be built, and what it is."""
    torch.manual_seed(0)
    try:
        return arm.build(dim=dim, heads=heads, length=64)
    except (ValueError, TypeError) as error:
        said = error if isinstance(error, InputError) else f"{arm.name} cannot be built: {error}"
        if "head_dim" in str(error):
            said = f"{said} Here head_dim is --dim {dim} over --heads {heads}."
        raise InputError(str(said)) from error


def _checked_model(factory: ModelFactory, task: Task[Any], control: Arm) -> str:
    """Run the user's model once, and give its name in the run's identity."""
    sizes = task.sizes
    batch = next(task.training_batches(0, control.by_time))
    rows, tokens = batch.tokens.shape[:2]
    contract = (
        "A model factory is called as model(encoding, inputs=, outputs=, ...), and its module as "
        "module(tokens, positions, mask=, times=), which must give "
        f"{(rows, tokens, sizes.outputs)}."
    )
    try:
        with reproducible():
            model = build_model(control, sizes, task.training, factory, 0)
            outputs = as_forward(model)(batch)
            shape = tuple(outputs.shape)
    except Exception as error:
        raise InputError(f"The model raised {type(error).__name__}: {error} {contract}") from error
    if shape not in {(rows, n, sizes.outputs) for n in (tokens, sizes.read_last)}:
        raise InputError(f"The model gave {shape}. {contract}")
    return model_name(factory, model, outputs)
