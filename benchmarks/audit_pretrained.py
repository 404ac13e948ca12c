"""Audits pretrained models from the command line, and prints each one's verdict and cost.

    python benchmarks/audit_pretrained.py [NAME ...] [--pages FOLDER]

Run it twice: the first run also downloads the models. Chronos needs the `chronos` extra.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "pythia": "EleutherAI/pythia-70m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "chronos-bolt": "amazon/chronos-bolt-tiny",
    "chronos-2": "amazon/chronos-2",
    "whisper": "openai/whisper-tiny",
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "dinov2": "facebook/dinov2-small",
}
LAGS = {"context_length": 96, "prediction_length": 24, "num_time_features": 2}
RANDOM = {
    "patchtst": {"context_length": 512, "patch_length": 16, "patch_stride": 8, "d_model": 32},
    "timesfm": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8},
    "informer": LAGS,
    "autoformer": LAGS,
}


def saved(family, folder):
    """A small model of the family with random weights, in `folder`."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[family](**RANDOM[family])
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


def measure(name, model, pages):
    command = [sys.executable, "-m", "posenc", "audit", model, "--json"]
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
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS | RANDOM))
    parser.add_argument("--pages", type=Path)
    arguments = parser.parse_args()
    for name in arguments.names or MODELS | RANDOM:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, MODELS.get(name) or saved(name, folder), arguments.pages)
