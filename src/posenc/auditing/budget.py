"""Keeping to the time that the caller allows."""

import time
from collections.abc import Callable

import torch


def stopwatch(device: torch.device) -> Callable[[], float]:
    """Seconds from now, less those lost to other programs: a busy machine finds the same."""
    on_cpu = device.type == "cpu"
    clocks = (time.perf_counter, time.process_time) if on_cpu else (time.perf_counter,)
    began = [clock() for clock in clocks]
    return lambda: max(1e-6, min(clock() - at for clock, at in zip(clocks, began, strict=True)))
