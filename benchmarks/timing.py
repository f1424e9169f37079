"""Warm medians, and the lines of the table that reports them."""

import time
from statistics import median


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(*contenders, repeats=21, warm_ups=2):
    """Each one's median. They take turns, so that a slow moment of the machine hits all alike."""
    rounds = [[seconds(work) for work in contenders] for _ in range(repeats + warm_ups)]
    return [median(times) for times in zip(*rounds[warm_ups:], strict=True)]


def show(duration):
    return f"{1000 * duration:.3g} ms" if duration < 0.9995 else f"{duration:.3g} s"


def line(*cells):
    print("|", " | ".join([*cells, *[""] * (4 - len(cells))]), "|", flush=True)


def faster(work, ours, theirs, target=None):
    wanted = f" (target {target}x)" if target else ""
    line(work, show(ours), show(theirs), f"{theirs / ours:.1f}x the speed{wanted}")


def within(work, ours, floor, target):
    line(work, show(ours), show(floor), f"{ours / floor:.2f}x as long (target {target}x)")
