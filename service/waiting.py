"""Requests that wait for their jobs. One task checks on all of them, with one query."""

import asyncio
import time
from contextlib import suppress

from worker.database import Unavailable
from worker.records import Record, Records

FASTEST_POLL, SLOWEST_POLL = 0.002, 0.05


class Waiting:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._waiters: dict[asyncio.Future[Record | None], Record] = {}
        self._poller: asyncio.Task[None] | None = None
        self._last_arrival = 0.0

    async def until_ended(self, job: Record, seconds: float) -> Record | None:
        """The job once it ends or the time is up, or None if it is deleted meanwhile."""
        if job.finished_at is not None or not seconds:
            return job
        ended: asyncio.Future[Record | None] = asyncio.get_running_loop().create_future()
        self._waiters[ended] = job
        self._last_arrival = time.monotonic()
        if not self._poller or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            return await asyncio.wait_for(ended, seconds)
        except TimeoutError:
            with suppress(*Unavailable):
                return await asyncio.to_thread(self._records.get, job.id)
            return job
        finally:
            del self._waiters[ended]

    def release_all(self) -> None:
        """The server is stopping. Each request gets its job, to ask after at the next start."""
        for ended, job in self._waiters.items():
            if not ended.done():
                ended.set_result(job)

    async def _poll(self) -> None:
        while awaited := {job.id for ended, job in self._waiters.items() if not ended.done()}:
            try:
                news = await asyncio.to_thread(self._ended, awaited)
            except Unavailable:
                await asyncio.sleep(0.5)
                continue
            for ended, job in self._waiters.items():
                if job.id in news and not ended.done():
                    ended.set_result(news[job.id])
            # Polling adds a twentieth to the time that the newest request has waited.
            pause = (time.monotonic() - self._last_arrival) / 20
            await asyncio.sleep(min(max(pause, FASTEST_POLL), SLOWEST_POLL))

    def _ended(self, ids: set[str]) -> dict[str, Record | None]:
        ages = self._records.seconds_since_end(ids)
        return {id: self._records.get(id) for id in ids if ages.get(id, 0) is not None}
