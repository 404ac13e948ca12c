"""`posenc.compare`: read, plan, train, decide, write."""

import shlex
from collections.abc import Sequence
from contextlib import closing, nullcontext
from os import PathLike
from typing import Any

from posenc.api.run import Run
from posenc.api.sources import check_arguments, gather, lasting
from posenc.api.watching import Outline, Watcher
from posenc.core.backend import default_modes
from posenc.data.options import several
from posenc.study.conclusion import conclude
from posenc.study.folder import RunFolder
from posenc.study.identity import default_folder
from posenc.study.migration import resumed_options
from posenc.study.preparation import Setup, choose_device, set_up
from posenc.tasks.options import Loss, Options, Positions, Split, at_least_one
from posenc.training.arms import Candidates
from posenc.training.cluster import connected, run_on_cluster
from posenc.training.models import ModelFactory
from posenc.training.trial import Outcome, Trial
from posenc.training.workers import default_workers, run_locally


@default_modes()
def compare(
    data: Any = None,
    encodings: Candidates | None = None,
    *,
    lookback: int | None = None,
    horizon: int | None = None,
    patch: int | None = None,
    season: int | None = None,
    split: str | Sequence[float] | None = None,
    folds: int | None = None,
    keep_outliers: bool = False,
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

    A setting that is left as None is worked out from the training data. What the caller can
    correct raises `InputError`.

    Args:
        data: Whatever `posenc.read` takes, or `"sentences"` for the built-in classification.
        encodings: Names, `Encoding`s or functions that build one, in a list or in a dict by name.
            `"none"` always runs, as the control.
        lookback: The readings, or bytes, that the model sees.
        horizon: The readings to forecast.
        patch: The readings in one token.
        season: The steps in one cycle of a series; 1 for none.
        split: Training, validation and test, as three shares or three counts.
        folds: The periods, or the parts of the training cases, that validate in turn.
        keep_outliers: Keep a lone wild reading, which is otherwise taken as missing.
        test: Labelled test cases, for classification.
        positions: Real `"time"`, the row's `"index"`, or `"both"` in turn.
        loss: The error that a forecaster is trained on.
        seeds: The trials of each encoding.
        steps: The training steps in a trial.
        batch: The examples in a step.
        learning_rate: At the peak of its one cycle.
        dim: The model's width.
        heads: Its attention heads.
        layers: Its depth.
        max_windows: The most windows or cases of a part that are scored.
        model: Builds a module from an encoding, in place of the reference transformer.
        jobs: The trials at a time. With 1 they run in this process.
        device: A torch device; `"auto"` takes a CUDA GPU if there is one.
        scheduler: The address of a Dask cluster to send the trials to.
        out: The run folder, by default under `runs/`. The same call resumes it, and one
            with other training settings adds its trials.
        watcher: Is told of the progress.
        **reading: Arguments of `posenc.read`, such as `target`, `time`, `id` and `task`.
    """
    check_arguments(compare, reading)
    options = Options(
        lookback=lookback,
        horizon=horizon,
        patch=patch,
        split=None if split is None else Split.parse(split),
        season=season,
        folds=folds,
        keep_outliers=bool(keep_outliers) or None,
        positions=positions,
        loss=loss,
        steps=steps,
        batch=batch,
        learning_rate=learning_rate,
        dim=dim,
        heads=heads,
        layers=layers,
        max_windows=max_windows,
        named_targets=bool(several(reading.get("target"))),
    )
    seeds = at_least_one("seeds", seeds)
    jobs = None if jobs is None else at_least_one("jobs", jobs)
    device = choose_device(device, on_cluster=bool(scheduler))
    task, dataset, test_cases = gather(data, test, reading)
    if out is not None and (stored := RunFolder(out).identity()).get("task") == task.name:
        options = resumed_options(options, stored)
    plan = task.plan(dataset, options, test_cases)
    setup = set_up(task, plan, encodings, seeds, model, device)

    named = None if encodings is None else [arm.flag(plan.positions) for arm in setup.arms]
    flags = {"task": None} | dataset.arguments | options.flags()
    flags["task"] = reading.get("task") or flags["task"]
    flags |= {"test": _word(test), "seeds": seeds, "encoding": named}
    folder = RunFolder(default_folder(plan, setup.identity) if out is None else out)
    cluster = connected(scheduler) if scheduler else nullcontext()
    with cluster as client, folder.claimed(setup.identity):
        ended = _train(setup, folder, client, jobs, watcher or Watcher())
        results = conclude(setup, ended, folder, _command(data, flags), lasting(dataset))
        arm = setup.tested_trial(results.verdict.recommended, 0).arm
        run = Run(folder.path, results, encoding=arm.spec or arm.own, model=model)
        run.report()
    return run


def _train(
    setup: Setup, folder: RunFolder, client: Any, jobs: int | None, watcher: Watcher
) -> list[tuple[Trial, Outcome]]:
    """Every trial: found in the folder, or else run and kept there."""
    ended, pending = [], []
    for trial in setup.trials:
        if outcome := folder.kept(setup.keys[trial.arm.name], trial):
            ended.append((trial, outcome))
        else:
            pending.append(trial)
    if client:
        workers = max(1, len(client.nthreads()))
        outcomes = run_on_cluster(client, setup.context, pending, watcher.noted)
    else:
        workers = jobs or default_workers(setup.context)
        outcomes = run_locally(setup.context, pending, workers, watcher.noted)
    outline = Outline(
        source=setup.plan.data.source,
        task=setup.context.task.name,
        settings=setup.settings(),
        notes=setup.notes,
        folder=folder.path,
        trials=len(setup.trials),
        finished=len(ended),
        workers=workers,
    )
    watcher.started(outline)
    with closing(outcomes):
        for trial, outcome, weights in outcomes:
            if outcome.status != "crashed":  # only a crash may go otherwise next time
                folder.keep(setup.keys[trial.arm.name], trial, outcome, weights)
            ended.append((trial, outcome))
            watcher.trained(trial.arm.name, trial.seed, outcome.problem)
    return ended


def _command(data: Any, flags: dict[str, Any]) -> str:
    """The command line that asks for the same."""
    words = ["posenc", "compare", *several(_word(data))]
    for name, given in flags.items():
        flag = "--" + name.replace("_", "-")
        if given is True:
            words.append(flag)
        else:
            words += [word for value in several(given) for word in (flag, value)]
    return shlex.join(words)


def _word(data: Any) -> str | None:
    """What was an object in Python stands as DATA."""
    if data is None:
        return None
    return str(data) if isinstance(data, str | PathLike) else "DATA"
