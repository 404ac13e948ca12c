"""What importing posenc and building every encoding adds to `import torch`, in fresh processes."""

import statistics
import subprocess
import sys

RUNS = 7
SCRIPT = """
import time
start = time.perf_counter()
import torch
imported = time.perf_counter()
import posenc
from posenc.encodings.registry import REGISTRY
for name in REGISTRY:
    posenc.create(name, dim=512, heads=8, length=1024)
print(imported - start, time.perf_counter() - imported)
"""

if __name__ == "__main__":
    runs = [subprocess.check_output([sys.executable, "-c", SCRIPT]).split() for _ in range(RUNS)]
    torch, ours = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    print(f"import torch: {torch:.2f} s; posenc adds {ours:.3f} s ({ours / torch:.1%})")
