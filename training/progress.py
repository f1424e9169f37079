"""How far long work has come and how long it has left, on standard error.

A terminal gets one line that is rewritten, and a log file a line now and then.
"""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
REDRAW_SECONDS, LOG_SECONDS = 0.5, 10
_ERASE = "\r\x1b[K"
_showing = threading.Lock()
"""Held by the outermost work, which alone is shown."""


@contextmanager
def progress(description: str, share: Callable[[], float]) -> Iterator[None]:
    """Show the `share` of the work that is done, from 0 to 1, while the block runs."""
    if not _showing.acquire(blocking=False):
        yield
        return
    start, ended, terminal = time.monotonic(), threading.Event(), sys.stderr.isatty()

    def show() -> None:
        spent = 0.0
        # Hours of work should not fill a log.
        while not ended.wait(REDRAW_SECONDS if terminal else max(LOG_SECONDS, spent / 20)):
            spent, done = time.monotonic() - start, min(share(), 1)
            left = f", about {_duration(spent * (1 - done) / done)} left" if done else ""
            line = f"{description}: {done:.0%} after {_duration(spent)}{left}"
            _write(_ERASE + line[: shutil.get_terminal_size()[0] - 1] if terminal else line + "\n")

    (shower := threading.Thread(target=show, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        _showing.release()
        shower.join()
        _write(_ERASE * terminal)


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Iterate over about `total` items, and show the progress."""
    done = 0
    with progress(description, lambda: done / max(total, 1)):
        for item in items:
            yield item
            done += 1


def say(line: str) -> None:
    """Print to standard output, from any process, without mixing with the line of progress."""
    print(_ERASE * sys.stdout.isatty() + line + "\n", end="", flush=True)


def hide_progress() -> None:
    """For the rest of this process."""
    _showing.acquire(blocking=False)


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes >= 90:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if seconds >= 120 else f"{seconds:.0f} s"
