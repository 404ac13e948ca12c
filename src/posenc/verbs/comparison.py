"""`posenc.compare`: read, plan, train, decide, write."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import loky

from posenc.study.arms import Sources
from posenc.study.cluster import connected, run_on_cluster
from posenc.study.dispatch import exhibit
from posenc.study.folder import PREDICTOR, RESULTS, WEIGHTS, RunFolder, file_name
from posenc.study.models import ModelFactory, as_forward
from posenc.study.options import Loss, Options, Positions, Split, at_least_one
from posenc.study.planning import Plan, make_plan
from posenc.study.preparation import Setup, choose_device, set_up
from posenc.study.recipe import Recipe, restore
from posenc.study.results import FORMAT, Results
from posenc.study.summary import summarise
from posenc.study.trial import Trial, reproducible
from posenc.study.workers import run_locally
from posenc.verbs.run import Run
from posenc.verbs.sources import gather, lasting
from posenc.verbs.watching import Outline, Watcher
from posenc.version import __version__


def compare(
    data: Any = None,
    encodings: Sources | None = None,
    *,
    lookback: int | None = None,
    horizon: int | None = None,
    patch: int | None = None,
    split: str | Sequence[float] | None = None,
    test: Any = None,
    positions: Positions | None = None,
    loss: Loss | None = None,
    seeds: int = 3,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    dim: int | None = None,
    heads: int | None = None,
    layers: int | None = None,
    max_windows: int | None = None,
    model: ModelFactory | None = None,
    jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    out: str | PathLike[str] | None = None,
    watcher: Watcher | None = None,
    **reading: Any,
) -> Run:
    """Train a small transformer with each encoding on `data`, and say which one to use.

    `data` is whatever `posenc.read` takes, and further arguments such as `target`, `time`, `id`
    and `task` go to it. `encodings` holds names, `Encoding`s or functions that build one, in a
    list or in a dict by name. `model` builds a module in place of the reference transformer.
    Settings left as None are worked out from the training data. The run is kept in `out`, by
    default under `runs/`, and the same call resumes it.
    """
    asked: dict[str, Any] = {
        "lookback": lookback,
        "horizon": horizon,
        "patch": patch,
        "split": None if split is None else Split.parse(split),
        "positions": positions,
        "loss": loss,
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
        "dim": dim,
        "heads": heads,
        "layers": layers,
        "max_windows": max_windows,
    }
    options = Options(**asked, named_targets=bool(reading.get("target")))
    seeds, jobs = at_least_one("seeds", seeds), None if jobs is None else at_least_one("jobs", jobs)
    device = choose_device(device, on_cluster=scheduler is not None)
    dataset, held, notes = gather(data, test, reading)
    plan = make_plan(dataset, options, held)
    setup = set_up(plan, encodings, model, device)

    task, watcher = setup.bench.task, watcher or Watcher()
    default = Path("runs", file_name(Path(dataset.source).stem, repr(setup.identity)))
    folder = RunFolder(default if out is None else out)
    settings = plan.settings() | {"seeds": seeds}
    notes += [*plan.notes, *task.notes()]
    named = None if encodings is None else [arm.name for arm in setup.arms]
    flags = reading | asked | {"test": test, "seeds": seeds, "encoding": named}

    with ExitStack() as stack:
        client = stack.enter_context(connected(scheduler)) if scheduler else None
        stack.enter_context(folder.claimed(setup.identity))
        wanted = [(arm, seed) for seed in range(seeds) for arm in setup.arms]
        kept = [folder.kept(setup.keys[arm.name], arm.name, seed) for arm, seed in wanted]
        trials = [trial for trial in kept if trial]
        pending = [job for job, trial in zip(wanted, kept, strict=True) if not trial]
        cores = loky.cpu_count() if setup.bench.local_device().type == "cpu" else 1
        workers = max(1, len(client.nthreads())) if client else jobs or cores
        sizes = (len(wanted), len(trials), workers)
        watcher.started(
            Outline(dataset.source, task.name, settings, (*notes,), folder.path, *sizes)
        )

        outcomes = (
            run_on_cluster(client, setup.bench, pending, watcher.noted)
            if client
            else run_locally(setup.bench, pending, workers, watcher.noted)
        )
        for trial, weights in stack.enter_context(closing(outcomes)):
            if trial.status != "crashed":
                folder.keep(setup.keys[trial.arm], trial, weights)
            trials.append(trial)
            watcher.trained(trial.arm, trial.seed, trial.problem)
        return _conclude(
            plan, setup, trials, folder, settings, notes, _command(data, flags), reading
        )


def _conclude(
    plan: Plan,
    setup: Setup,
    trials: list[Trial],
    folder: RunFolder,
    settings: dict[str, Any],
    notes: list[str],
    command: str,
    reading: dict[str, Any],
) -> Run:
    task, factory = setup.bench.task, setup.bench.model
    patch = int(settings.get("patch", 1))
    summary = summarise(task, setup.arms, trials, setup.informed, factory is not None, patch)
    arm, seed = summary.arm, summary.seed
    weights = folder.weights(setup.keys[arm.name], seed)
    trained = restore(arm, task.sizes, task.training, factory, seed, weights)
    with reproducible():
        exhibits, predictors = exhibit(plan, task, as_forward(trained), arm.by_time)
    results = Results(
        format=FORMAT,
        version=__version__,
        task=task.name,
        metric=task.metric,
        source=plan.data.source,
        test_cases=task.sample("test").scored,
        baselines=summary.baselines,
        encodings=summary.scores,
        failed=summary.failed,
        verdict=summary.verdict,
        differences=summary.differences,
        samples={"validation": task.sample("validation"), "test": task.sample("test")},
        settings=settings,
        notes=tuple(notes),
        command=command,
        exhibits=exhibits,
    )
    recipe = Recipe(
        name=arm.name,
        spec=arm.spec,
        by_time=arm.by_time,
        own_model=factory is not None,
        seed=seed,
        sizes=task.sizes,
        training=task.training,
        reading=lasting(plan.data, reading),
        predictors=predictors,
    )
    # Without results a folder is unfinished, so a crash between these files mixes no two models.
    (folder.path / RESULTS).unlink(missing_ok=True)
    folder.write(WEIGHTS, weights.read_bytes())
    folder.write(PREDICTOR, recipe)
    folder.write(RESULTS, results)
    run = Run(folder.path, results, encoding=arm.own if arm.spec is None else None, model=factory)
    run.report()
    return run


def _command(data: Any, flags: dict[str, Any]) -> str:
    """The command line that asks for the same. What was an object in Python stands as DATA."""

    def word(value: Any) -> str:
        return str(value) if isinstance(value, str | Real | PathLike | Split) else "DATA"

    words = ["posenc", "compare", *([] if data is None else [word(data)])]
    for name, given in flags.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                words += [f"--{flag}"] * value
            elif value is not None:
                words += [f"--{flag}", word(value)]
    return shlex.join(words)
