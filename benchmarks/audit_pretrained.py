"""Audits pretrained models from the command line, and prints each one's verdict and cost.

    python benchmarks/audit_pretrained.py [NAME ...] [--pages FOLDER]

Run it twice: the first run also downloads the models. Chronos needs chronos-forecasting.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "pythia": "EleutherAI/pythia-70m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "chronos": f"{__file__}:chronos_bolt",
}


def chronos_bolt():
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")
    hours = torch.arange(256.0)
    context = torch.stack([(hours / 4).sin() + hours / 100, (hours / 9).cos()])
    return pipeline.model, {"context": context}


def measure(name, pages):
    command = [sys.executable, "-m", "posenc", "audit", MODELS[name], "--json"]
    command += ["--out", str(pages / f"{name}.html")] if pages else []
    began, before = time.perf_counter(), os.times()
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    wall, after = time.perf_counter() - began, os.times()
    cpu = sum(after[2:4]) - sum(before[2:4])
    print(f"\n{name}: exit {done.returncode}, {wall:.0f} s, {cpu:.0f} s of CPU")
    for check, finding in json.loads(done.stdout or "{}").get("findings", {}).items():
        print(f"  {check:<9} {finding['status']}  {finding['evidence']} {finding['advice']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--pages", type=Path)
    arguments = parser.parse_args()
    for name in arguments.names or MODELS:
        measure(name, arguments.pages)
