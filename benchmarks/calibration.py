"""How often is an encoding called different from itself? `python benchmarks/calibration.py`

One encoding is trained on the bundled temperatures under many seeds. Each draw deals some of those
runs out to imaginary encodings and asks the real verdict rules whether they differ.
"""

import argparse

import numpy as np
from scipy import stats

import posenc
from posenc.study.baselines import score_baselines
from posenc.study.decision import decide
from posenc.tasks.forecast.task import Forecast
from posenc.tasks.options import Options
from posenc.training.arms import as_arm
from posenc.training.trial import Trial, TrialContext
from posenc.training.workers import run_locally

SEEDS = 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoding", default="sinusoidal")
    parser.add_argument("--runs", type=int, default=48)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2)
    asked = parser.parse_args()

    options = Options(lookback=24, horizon=6, steps=250, batch=16, max_windows=600)
    plan = Forecast.plan(posenc.read(), options)
    task = Forecast(plan)
    trials = [Trial(as_arm(asked.encoding), seed, 0, plan.training) for seed in range(asked.runs)]
    ended = run_locally(TrialContext(task), trials, asked.jobs, print)
    runs = [outcome.measured for _, outcome, _ in sorted(ended, key=lambda one: one[0].seed)]
    baselines, rng = score_baselines(task), np.random.default_rng(0)

    print(f"{asked.runs} runs of {asked.encoding}, {asked.draws} draws, {SEEDS} seeds to a side")
    for count in (2, 8):
        called, mattered, naive = [], [], []
        for _ in range(asked.draws):
            dealt = rng.choice(len(runs), (count, SEEDS), replace=False)
            sides = [{seed: runs[run] for seed, run in enumerate(side)} for side in dealt]
            names = ["none", *map(str, range(1, count))]
            decision = decide(dict(zip(names, sides, strict=True)), baselines, task.metric)
            called.append(len(decision.tied + decision.unranked) < count - 1)
            mattered.append(decision.order.matters)
            naive.append(stats.ttest_rel(*(s[0].test.totals for s in sides[:2])).pvalue < 0.05)
        print(
            f"{count} copies: some copy called worse {np.mean(called):.1%}, order said to matter "
            f"{np.mean(mattered):.1%}; a t-test over blocks on one seed {np.mean(naive):.1%}"
        )


if __name__ == "__main__":
    main()
