"""The cores and memory that this process may use."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def available_cores() -> int:
    """Physical ones: a core's second thread adds little to arithmetic."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    return min(allowed, psutil.cpu_count(logical=False) or os.cpu_count() or 1)


def keep_freed_memory() -> None:
    """glibc would hand each large buffer back to the kernel, and fault it in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 128 * 2**20)
        mallopt(mmap_threshold, 16 * 2**20)


def available_memory(root: Path = Path("/")) -> int:
    """The least of the machine's memory and the limits of its container or Slurm job, in bytes."""
    return min(filter(None, [psutil.virtual_memory().total, _slurm_limit(), *_cgroup_limits(root)]))


def _slurm_limit() -> int:
    """0 if there is none. Slurm may enforce it by polling, with no control group."""
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (per_node or per_cpu * cpus) * 2**20


def _cgroup_limits(root: Path) -> Iterator[int]:
    """The limits of this process's control group and of those above it, in cgroup v1 or v2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                # A container sees only its own part of the tree, and v2 writes "max" for no limit.
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())
