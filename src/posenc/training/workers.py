"""Trials run in this process or spread over the cores."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

import loky

from posenc.training.trial import Outcome, Trial, TrialContext, run_trial

Ended = tuple[Trial, Outcome, bytes | None]  # with its weights
Notify = Callable[[str], None]

DIED = Outcome(
    "crashed", problem="Its worker died each time, perhaps for lack of memory. Try fewer --jobs."
)

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_context: TrialContext  # of a worker process


def default_workers(context: TrialContext) -> int:
    """One for each core; a GPU takes one trial at a time."""
    return int(loky.cpu_count()) if context.local_device().type == "cpu" else 1


def run_locally(
    context: TrialContext, trials: Sequence[Trial], workers: int, notify: Notify
) -> Generator[Ended]:
    """Each trial as it ends. One that takes its worker down gets one more try."""
    if workers == 1:
        yield from ((trial, *run_trial(context, trial)) for trial in trials)
        return
    waiting = deque(trials)
    while waiting:
        interrupted = yield from _until_one_dies(context, waiting, min(workers, len(waiting)))
        for trial in interrupted:  # alone, so that a second death has one possible cause
            notify(f"A worker died. Running {trial.arm.name} with seed {trial.seed} again.")
            if (yield from _until_one_dies(context, deque([trial]), 1)):
                yield trial, DIED, None


def _until_one_dies(
    context: TrialContext, waiting: deque[Trial], workers: int
) -> Generator[Ended, None, list[Trial]]:
    """Returns the trials that a worker's death interrupted."""
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_start, initargs=(context, os.getpid()), env=_ONE_THREAD
    )
    running: dict[Future[tuple[Outcome, bytes | None]], Trial] = {}
    interrupted: list[Trial] = []
    try:
        while running or (waiting and not interrupted):
            while waiting and not interrupted and len(running) < workers:
                trial = waiting.popleft()
                try:
                    running[pool.submit(_run, trial)] = trial
                except BrokenExecutor:
                    interrupted.append(trial)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                trial = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    interrupted.append(trial)
                else:
                    yield trial, *future.result()
    finally:
        pool.shutdown(kill_workers=True)
    return interrupted


def _start(context: TrialContext, parent: int) -> None:
    global _context
    _context = context
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()


def _follow(parent: int) -> None:
    """End when the parent does, even if it is killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _run(trial: Trial) -> tuple[Outcome, bytes | None]:
    return run_trial(_context, trial)
