"""Spread tasks over processes, and show their progress."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from tepid_core.contract.errors import TepidError
from tepid_core.machine import available_cores, available_memory
from tepid_training.progress import hide_progress, progress

Task = TypeVar("Task")
Done = TypeVar("Done")
FIT_BYTES = 2 * 2**30
"""The memory to allow for a process that fits a model."""
# A fork neither imports everything again nor reruns a script that has no main guard, and it shares
# the data that is already in memory.
_fork = multiprocessing.get_context("fork")
_run: ContextVar[Callable[[int], Any]] = ContextVar("run")
_report: ContextVar[Callable[[float], None]] = ContextVar("report", default=lambda _: None)


def fitting_processes() -> int:
    """How many models this machine can fit at once."""
    return max(1, min(available_cores(), available_memory() // FIT_BYTES))


def report_share(share: float) -> None:
    """From inside a long task: how much of it is done."""
    _report.get()(share)


def in_parallel(
    work: Callable[[Task], Done],
    tasks: Sequence[Task],
    title: str,
    processes: int | None,
    costs: Sequence[float] | None = None,
) -> list[Done]:
    """Call `work` on each task, and return the results in order. Only results are pickled.

    By default there is one process for each core. `costs` are the tasks' relative times. After an
    error or Ctrl-C every process has ended by the time this returns, so the caller can delete what
    they wrote.
    """
    shares, processes = _fork.RawArray("d", len(tasks)), processes or available_cores()

    def run(index: int) -> Done:
        _report.set(lambda share: shares.__setitem__(index, share))
        done, shares[index] = work(tasks[index]), 1
        return done

    shown = progress(title, lambda: float(np.average(shares[:], weights=costs)))
    if processes == 1 or not tasks:
        with shown:
            return [run(index) for index in range(len(tasks))]
    others = multiprocessing.active_children()
    pool = ProcessPoolExecutor(min(processes, len(tasks)), _fork, _start, (run,))
    # Ctrl-C goes to the children too. They inherit this mask, so only the parent acts on it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        try:
            futures = [pool.submit(_call, index) for index in range(len(tasks))]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with shown:
            for future in as_completed(futures):
                future.result()
        return [future.result() for future in futures]
    except BaseException as error:
        # The pool would wait for the tasks under way, and a fit can take an hour.
        for child in {*multiprocessing.active_children()} - {*others}:
            child.kill()
        if isinstance(error, BrokenProcessPool):
            message = f"{title} failed: a process was killed, most likely for lack of memory."
            raise TepidError("process_killed", message) from None
        raise
    finally:
        pool.shutdown()


def _start(run: Callable[[int], Any]) -> None:
    _run.set(run)
    hide_progress()
    # The processes fill the cores, and OpenMP's threads do not survive a fork.
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _call(index: int) -> Any:
    return _run.get()(index)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
