"""Which worker processes are warm and alive."""

from sqlalchemy import select

from worker.database import Database, Now, workers

EMBEDDED = "embedded"
"""A worker's id is GROUP/RANDOM. Its group is this under `tepid serve`, else its host's name."""


class Heartbeats:
    def __init__(self, database: Database) -> None:
        self._run = database.run

    def beat(self, worker: str, device: str) -> None:
        renew = workers.update().where(workers.c.id == worker).values(seen_at=Now())
        if not self._run(renew.returning(workers.c.id)):
            self._run(workers.insert().values(id=worker, device=device, seen_at=Now()))

    def devices(self, lease_seconds: float) -> list[str]:
        """The device of each live process."""
        query = select(workers.c.device).where(workers.c.seen_at > Now() - lease_seconds)
        return [device for (device,) in self._run(query)]

    def forget(self, worker_prefix: str) -> None:
        """Drop these workers, and any that died unnoticed more than a day ago."""
        named = workers.c.id.startswith(worker_prefix, autoescape=True)
        self._run(workers.delete().where(named | (workers.c.seen_at < Now() - 86400)))
