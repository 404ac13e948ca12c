"""Default comparisons over a folder of data sets, a row for each.

    python benchmarks/suite.py DIR [--only NAME ...] [--like EARLIER_OUT] [-- FLAGS OF COMPARE]

Every file in DIR is a set, but for `_TEST` files, which go with their `_TRAIN`. An `index.json`
there may name a file's targets, and for --covariates its "known" and "past" columns:
{"bikes.csv": {"target": ["users"], "known": ["holiday"]}}. The same command resumes.
Only the command line is used, so the script can measure any release that Python imports.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

HEADER = ["set", "season", "window", "pick", "error", "best baseline", "its error", "seconds"]


def data_sets(folder, only):
    for path in sorted(folder.iterdir()):
        wanted = not only or any(part in path.name for part in only)
        if wanted and path.is_file() and path.name != "index.json" and "_TEST" not in path.name:
            yield path.stem.removesuffix("_TRAIN"), path


def same_problem(earlier):
    """The flags that give a forecast the targets of an earlier run, so that the errors compare."""
    if not (earlier / "results.json").exists():  # that release could not read the set
        return []
    settings = json.loads((earlier / "results.json").read_text())["settings"]
    if "horizon" not in settings:
        return []
    return ["--horizon", str(settings["horizon"]), "--split", settings["split"]]


def compare(path, folder, flags):
    """The results, and the processor's seconds over all workers, which other work hardly moves."""
    record = folder / "seconds.json"
    spent = json.loads(record.read_text()) if record.exists() else {}
    asked = " ".join(flags)
    if spent.get("flags") != asked:
        command = [sys.executable, "-m", "posenc", "compare", path, "--out", folder, *flags]
        before = sum(os.times()[2:4])
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr.strip().splitlines()[-1])
        spent = {"flags": asked, "seconds": sum(os.times()[2:4]) - before}
        record.write_text(json.dumps(spent))
    return json.loads((folder / "results.json").read_text()), spent["seconds"]


def errors(results):
    """The pick and the baseline that validation favours, each with its test error."""

    def error(score):
        return 1 - score if results["metric"] == "accuracy" else score

    pick, baselines = results["verdict"]["recommended"], results["baselines"]
    rival = min(baselines, key=lambda name: error(baselines[name]["validation"]))
    return pick, error(results["encodings"][pick]["test"]), rival, error(baselines[rival]["test"])


def window(settings):
    patch = f"patch {settings.get('patch', 1)}"
    if "horizon" not in settings:
        return patch
    folds = f", {settings['folds']} folds" if settings.get("folds", 1) > 1 else ""
    return f"{settings['lookback']} to {settings['horizon']}, {patch}{folds}"


def print_row(*cells):
    written = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(written)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/suite"), help="for the runs")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="sets whose names hold these")
    parser.add_argument("--like", type=Path, help="take horizons and splits from this --out")
    parser.add_argument("--covariates", action="store_true", help="use those that the index names")
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    asked, passed_on = parser.parse_args(words[:cut]), words[cut + 1 :]
    if not asked.folder.is_dir():
        parser.error(f"{asked.folder} is not a folder.")
    index = asked.folder / "index.json"
    known = json.loads(index.read_text()) if index.exists() else {}

    print_row(*HEADER)
    print_row(*["---"] * len(HEADER))
    by_task, refused = {}, []
    for name, path in data_sets(asked.folder, asked.only):
        roles = ("target", "known", "past") if asked.covariates else ("target",)
        named = [(role, name) for role in roles for name in known.get(path.name, {}).get(role, [])]
        flags = [word for role, column in named for word in (f"--{role}", column)]
        try:
            flags += same_problem(asked.like / name) if asked.like else []
            results, seconds = compare(path, asked.out / name, flags + passed_on)
        except (OSError, ValueError) as error:
            refused.append(f"{name}: {error}")
            continue
        pick, ours, rival, theirs = errors(results)
        season, shape = results["settings"].get("season") or "-", window(results["settings"])
        print_row(name, season, shape, pick, ours, rival, theirs, round(seconds))
        by_task.setdefault(results["task"], []).append((ours, theirs, seconds))
    for task, rows in by_task.items():
        columns = zip(*rows, strict=True)
        ours, theirs, seconds = (geometric_mean(c) if all(c) else 0.0 for c in columns)
        print_row(f"geometric mean, {task}", "", "", "", ours, "", theirs, round(seconds))
    print("", *refused, sep="\n")


if __name__ == "__main__":
    main()
