"""Long commands: their wall time and their memory, on so many cores."""

import os
import subprocess
import time
from collections import namedtuple
from pathlib import Path
from uuid import uuid4

import psutil

from tepid_training.mock.suite import write_suite
from tepid_training.suites.suite import load_suite
from tests.server.running import TEPID

FIRST_RELEASE = "322ff15"
Timed = namedtuple("Timed", "seconds gigabytes output")


def mocks(scratch, boxes, design="wdm", box_mpc_h=25):
    """A suite's folder. It is read once, so that no timing includes the writing of its cache."""
    folder = scratch / f"{design}-{boxes}-{box_mpc_h}"
    if not folder.exists():
        write_suite(folder, boxes, 2029, design, box_mpc_h=box_mpc_h)
    load_suite(folder, labelled=False)
    return folder


def first_release(scratch):
    """The environment in which `timed` runs the first release's code."""
    (folder := scratch / "first-release").mkdir(exist_ok=True)
    files = subprocess.check_output(
        ["git", "archive", FIRST_RELEASE], cwd=Path(__file__).parents[1]
    )
    subprocess.run(["tar", "x", "-C", folder], input=files, check=True)
    return {"PYTHONPATH": str(folder), "TEPID_HOME": str(folder / "home")}


def timed(*words, cores=1, env=None):
    """The memory is the peak of all its processes together, with shared pages counted once.

    With `cores=None` it has one thread, on any core.
    """
    allowed, start = sorted(os.sched_getaffinity(0))[:cores], time.perf_counter()
    log = Path(os.environ["TEPID_HOME"], f"{uuid4()}.log")
    with log.open("w") as output:
        process = psutil.Popen(
            [*TEPID, *map(str, words)],
            env=os.environ
            | {"OMP_NUM_THREADS": str(cores or 1), "TEPID_DEVICE": "cpu"}
            | (env or {}),
            stdout=output,
            stderr=output,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
    peak = 0
    while psutil.wait_procs([process], timeout=0.5)[1]:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        except psutil.NoSuchProcess:
            continue
    assert not process.returncode, log.read_text()
    return Timed(time.perf_counter() - start, peak / 1e9, log.read_text())
