"""How a run folder of format 1 is read. None of its trials' files is moved or rewritten."""

from dataclasses import replace
from typing import Any

from posenc.study.results import Results
from posenc.tasks.options import Options, Split
from posenc.training.trial import Trial

_TRAINING = ("steps", "batch", "dim", "heads", "layers", "learning_rate", "loss")
_WINDOW = ("lookback", "horizon", "patch", "max_windows")
_KEPT = "format_1_training"


def upgraded_results(results: Results) -> Results:
    """Its verdict had only the text: a line for each finding, a lead-in, and the code."""
    if results.format > 1:
        return results
    verdict = results.verdict
    findings = verdict.text.removesuffix(verdict.code).splitlines()[:-1]
    return replace(results, verdict=replace(verdict, findings=tuple(findings)))


def resumed_options(options: Options, stored: dict[str, Any]) -> Options:
    """Defaults have changed since, so a command goes on with the choices that it made then."""
    if not (training := carried_over(stored).get(_KEPT)):
        return options
    options = replace(options, recipe="adamw")
    then: dict[str, Any] = {} if stored.get("task") == "text" else {"keep_outliers": True}
    if options.effort is None:  # it had one budget for every arm
        then["steps"] = training.get("steps")
    if stored.get("task") == "forecast":
        then |= {name: stored.get(name) for name in _WINDOW}
        then |= {"season": stored.get("season") or 1, "split": Split.parse(stored.get("split", ""))}
    return replace(options, **{k: v for k, v in then.items() if getattr(options, k) is None})


def upgraded_identity(stored: dict[str, Any]) -> dict[str, Any]:
    """A forecast had one fold, and did not say so."""
    return {"folds": 1} | stored


def carried_over(stored: dict[str, Any]) -> dict[str, Any]:
    """What `run.json` must go on saying. In format 1 it held the training of all its trials."""
    if stored.get("format") == 1:
        return {_KEPT: {name: stored[name] for name in _TRAINING if name in stored}}
    return {_KEPT: stored[_KEPT]} if _KEPT in stored else {}


def named_by_seed_alone(identity: dict[str, Any], trial: Trial) -> bool:
    """Whether the trial has the terms of those that format 1 stored in this folder."""
    same_fold = trial.fold == trial.seed % identity.get("folds", 1)
    return same_fold and trial.training.settings() == {"recipe": "adamw", **identity.get(_KEPT, {})}
