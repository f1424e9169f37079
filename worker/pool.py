"""Worker processes and their supervisor, which renews their leases and enforces their limits.

The supervisor is a separate process because a job can hang or crash inside a C library, where no
thread of its own process gets to run. It has one thread, and holds no connection when it forks.
"""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from uuid import uuid4

import psutil
from celery.platforms import set_pdeathsig

from tepid_core.contract.errors import TepidError
from tepid_core.contract.settings import Settings
from tepid_core.machine import available_memory
from tepid_worker.database import Database, Unavailable
from tepid_worker.files import JobFiles
from tepid_worker.heartbeats import Heartbeats
from tepid_worker.records import MAX_ATTEMPTS, WORKER_LOST, Failure, Records
from tepid_worker.task import Activity, Runner

TICK_SECONDS = 0.1
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
CRASHED = Failure(
    "reader_crashed",
    f"This input crashed the worker at each of {MAX_ATTEMPTS} attempts, as a damaged HDF5 file "
    "does. Check that the file opens with h5py, or copy it again from its source.",
    422,
)

log = logging.getLogger("tepid")
_fork = multiprocessing.get_context("fork")


class Child:
    """One forked worker process, as its supervisor sees it."""

    def __init__(self, settings: Settings, group: str) -> None:
        self.name = f"{group}/{uuid4().hex[:12]}"
        self.activity: Activity = _fork.RawValue(Activity)
        self.job, self.since = "", time.monotonic()
        self.process = _fork.Process(target=self._work, args=(settings, os.getpid()))
        self.process.start()

    def _work(self, settings: Settings, supervisor: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        set_pdeathsig("SIGKILL")
        threading.Thread(target=_exit_after, args=(supervisor,), daemon=True).start()
        try:
            Runner(settings, self.name, self.activity).serve()
        except TepidError as error:
            log.error("worker %s cannot start: %s", self.name, error)
            os._exit(1)

    def seconds_on_job(self) -> float:
        if (job := self.activity.job.decode()) != self.job:
            self.job, self.since = job, time.monotonic()
        return time.monotonic() - self.since if self.job else 0

    def memory(self) -> int:
        try:
            return psutil.Process(self.process.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


class Pool:
    """Keeps TEPID_WORKER_PROCESSES children alive, and stops those whose jobs pass a limit."""

    def __init__(self, settings: Settings, database: Database, group: str) -> None:
        self.settings, self.database, self.group = settings, database, group
        self.records, self.heartbeats = Records(self.database), Heartbeats(self.database)
        self.max_memory = settings.max_job_memory_bytes or available_memory() // 2
        self.children: list[Child] = []
        self.pending_writes: list[Callable[[], object]] = []
        self.next_beat = 0.0
        self.was_ready = False

    def run(self, stopping: Callable[[], bool]) -> None:
        """Supervise until `stopping()`, then put the running jobs back in the queue."""
        log.info("a job may use %.3g GiB of memory", self.max_memory / 2**30)
        try:
            while not stopping():
                for child in list(self.children):
                    self._watch(child)
                while len(self.children) < self.settings.worker_processes:
                    self.database.engine.dispose()
                    self.children.append(Child(self.settings, self.group))
                self._record()
                time.sleep(TICK_SECONDS)
        finally:
            for child in list(self.children):
                self._retire(child, partial(self.records.hand_back, child.name))
            self._record()

    def _watch(self, child: Child) -> None:
        self.was_ready |= bool(child.activity.device)
        seconds = child.seconds_on_job()
        if (code := child.process.exitcode) is not None:
            if (code > 0 or -code in CRASHES) and not self.was_ready:
                raise TepidError("worker_failed", "The worker cannot start: the log says why.")
            log.warning("worker %s died (code %d) on job %s", child.name, code, child.job or "-")
            failure = CRASHED if -code in CRASHES else WORKER_LOST
            self._retire(child, partial(self.records.retry, child.name, failure))
        elif seconds and (exceeded := self._broken_limit(child, seconds)):
            log.warning("job %s was stopped (%s)", child.job, exceeded.error_code)
            self._retire(child, partial(self.records.fail, child.job, child.name, exceeded))

    def _broken_limit(self, child: Child, seconds: float) -> Failure | None:
        if seconds > self.settings.max_job_seconds:
            what, limit, setting = "time", f"{self.settings.max_job_seconds:g} s", "SECONDS"
        elif child.memory() > self.max_memory:
            what, limit, setting = "memory", f"{self.max_memory / 2**30:.3g} GiB", "MEMORY_BYTES"
        else:
            return None
        message = (
            f"The job passed the {what} limit of {limit}. Send fewer rows, ask for fewer samples, "
            f"or raise TEPID_MAX_JOB_{setting} on the workers."
        )
        return Failure(f"{what}_limit", message, 413)

    def _retire(self, child: Child, settle_job: Callable[[], object]) -> None:
        child.kill()
        self.children.remove(child)
        self.pending_writes += [settle_job, partial(self.heartbeats.forget, child.name)]

    def _record(self) -> None:
        """Write pending changes and heartbeats. While the database is down, they wait."""
        try:
            while self.pending_writes:
                self.pending_writes[0]()
                del self.pending_writes[0]
            if time.monotonic() >= self.next_beat:
                self.next_beat = time.monotonic() + min(1, self.settings.lease_seconds / 5)
                for child in [child for child in self.children if child.activity.device]:
                    self.heartbeats.beat(child.name, child.activity.device.decode())
                    self._stop_if_unwanted(child)
        except Unavailable as error:
            log.debug("the database is down: %s", error)

    def _stop_if_unwanted(self, child: Child) -> None:
        """Stop a child whose job was cancelled, deleted, or given to another worker."""
        if not child.seconds_on_job():
            return
        job = self.records.get(child.job)
        unwanted = not job or job.status == "cancelled" or job.worker != child.name
        if unwanted and child.activity.job.decode() == child.job:
            log.info("job %s was stopped (no longer wanted)", child.job)
            self._retire(child, partial(self.records.hand_back, child.name))
            if not job:
                JobFiles(self.settings.home).remove(child.job)


def _exit_after(supervisor: int) -> None:
    """Exit once the supervisor has, on systems that have no parent-death signal."""
    while os.getppid() == supervisor:
        time.sleep(1)
    os._exit(1)
