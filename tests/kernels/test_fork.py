"""A data loader forks its workers whatever the other threads are doing."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import itertools, os, signal, threading
import torch, posenc

torch.set_num_threads(1)
rotary, x = posenc.Rotary(16), torch.randn(1, 2, 64, 16)

def rotate_forever():
    for start in itertools.count():
        rotary.rotate(x, x, torch.arange(64) + start)

expected = rotary.rotate(x, x)[0]
threading.Thread(target=rotate_forever, daemon=True).start()
for _ in range(32):
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not rotary.rotate(x, x)[0].equal(expected))
    if os.waitpid(child, 0)[1]:
        os._exit(1)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_rotates_though_another_thread_was_rotating():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
