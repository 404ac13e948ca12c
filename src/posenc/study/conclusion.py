"""From finished trials to what a run stores: its results and its recommended model."""

from collections.abc import Iterable
from typing import Any

from posenc.core.errors import InputError
from posenc.core.version import __version__
from posenc.study.arms import Arm
from posenc.study.decision import Seeds, decide
from posenc.study.dispatch import exhibit
from posenc.study.folder import RunFolder
from posenc.study.models import Renumbering, as_forward
from posenc.study.preparation import Setup
from posenc.study.results import FORMAT, PARTS, Exhibits, Results
from posenc.study.saved_model import SavedModel, Weights, restore
from posenc.study.scores import baseline_score, score, sort_out
from posenc.study.trial import Trial, reproducible
from posenc.study.wording import Facts, verdict


def conclude(
    setup: Setup, trials: Iterable[Trial], folder: RunFolder, command: str, reading: dict[str, Any]
) -> Results:
    """Decide, and finish the folder. `reading` is stored for reading new data alike."""
    task, training = setup.bench.task, setup.plan.training
    measured, failed = sort_out(setup.arms, trials)
    if not measured:
        name, problem = next(iter(failed.items()))
        raise InputError(f"No trial finished. The first, {name}, {problem}")
    tallies = task.baselines()
    decision = decide(measured, tallies, task.metric, setup.informed)
    arm = setup.arm(decision.recommended)
    facts = Facts(
        decision=decision,
        scores={name: score(seeds, task.metric) for name, seeds in measured.items()},
        baselines={name: baseline_score(parts, task.metric) for name, parts in tallies.items()},
        metric=task.metric,
        informed=[name for name in setup.informed if name in measured],
        renumbered=[name for name, seeds in measured.items() if _renumbered(seeds)],
        training=training,
        patch=setup.settings().get("patch", 1),
        own_model=setup.bench.model is not None,
        code=arm.code(dim=training.dim, heads=training.heads, length=task.sizes.length),
    )
    seed = _best_seed(measured[arm.name])
    weights = folder.trial_weights(setup.keys[arm.name], seed)
    exhibits, model = _present(setup, arm, seed, weights, reading)
    results = Results(
        format=FORMAT,
        version=__version__,
        task=task.name,
        metric=task.metric,
        source=setup.plan.data.source,
        test_cases=task.sample("test").scored,
        baselines=facts.baselines,
        encodings=facts.scores,
        failed=failed,
        verdict=verdict(facts),
        differences=decision.differences,
        samples={part: task.sample(part) for part in PARTS},
        settings=setup.settings(),
        notes=setup.notes,
        command=command,
        exhibits=exhibits,
    )
    folder.finish(results, model, weights)
    return results


def _renumbered(seeds: Seeds) -> bool:
    return any(measured.renumbered for measured in seeds.values())


def _best_seed(seeds: Seeds) -> int:
    """On validation. Error rates often tie, and then the end of the learning curve decides."""
    return min(seeds, key=lambda seed: (seeds[seed].validation.mean, seeds[seed].curve.y[-1]))


def _present(
    setup: Setup, arm: Arm, seed: int, weights: Weights, reading: dict[str, Any]
) -> tuple[Exhibits, SavedModel]:
    """Run one trial's model, for the report and for its prediction intervals."""
    task, factory = setup.bench.task, setup.bench.model
    trained = restore(arm, task.sizes, task.training, factory, seed, weights)
    forward = Renumbering(as_forward(trained), task.sizes.length)
    with reproducible():
        exhibits, predictors = exhibit(setup.plan, task, forward, arm.by_time)
    return exhibits, SavedModel(
        name=arm.name,
        spec=arm.spec,
        by_time=arm.by_time,
        own_model=factory is not None,
        seed=seed,
        sizes=task.sizes,
        training=task.training,
        reading=reading,
        predictors=predictors,
    )
