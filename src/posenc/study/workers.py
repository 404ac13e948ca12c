"""Trials run in this process or spread over the cores."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

import loky

from posenc.study.arms import Arm
from posenc.study.trial import Bench, Trial, run_trial

Job = tuple[Arm, int]
Outcome = tuple[Trial, bytes | None]
Notify = Callable[[str], None]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_bench: Bench  # of a worker process


def default_workers(bench: Bench) -> int:
    """One for each core; a GPU takes one trial at a time."""
    return int(loky.cpu_count()) if bench.local_device().type == "cpu" else 1


def run_locally(
    bench: Bench, jobs: Sequence[Job], workers: int, notify: Notify
) -> Generator[Outcome]:
    """Each trial's outcome as it comes. A trial that takes its worker down gets one more try."""
    if workers == 1:
        yield from (run_trial(bench, *job) for job in jobs)
        return
    waiting = deque(jobs)
    while waiting:
        interrupted: list[Job] = []
        yield from _until_one_dies(bench, waiting, min(workers, len(waiting)), interrupted)
        for arm, seed in interrupted:  # alone, so that a second death has one possible cause
            notify(f"A worker died. Running {arm.name} with seed {seed} again.")
            again: list[Job] = []
            yield from _until_one_dies(bench, deque([(arm, seed)]), 1, again)
            if again:
                yield died(arm, seed), None


def died(arm: Arm, seed: int) -> Trial:
    problem = "Its worker died each time, perhaps for lack of memory. Try fewer --jobs."
    return Trial(arm.name, seed, "crashed", problem=problem)


def _until_one_dies(
    bench: Bench, waiting: deque[Job], workers: int, interrupted: list[Job]
) -> Generator[Outcome]:
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_start, initargs=(bench, os.getpid()), env=_ONE_THREAD
    )
    running: dict[Future[Outcome], Job] = {}
    try:
        while running or (waiting and not interrupted):
            while waiting and not interrupted and len(running) < workers:
                job = waiting.popleft()
                try:
                    running[pool.submit(_run, *job)] = job
                except BrokenExecutor:
                    interrupted.append(job)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    interrupted.append(job)
                else:
                    yield future.result()
    finally:
        pool.shutdown(kill_workers=True)


def _start(bench: Bench, parent: int) -> None:
    global _bench
    _bench = bench
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    """End when the parent does, even if it is killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _run(arm: Arm, seed: int) -> Outcome:
    return run_trial(_bench, arm, seed)
