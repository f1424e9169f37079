"""Large uploads that arrive together are read one after another."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

TURN_SECONDS = 0.025


class Turns:
    """Read side by side, they would all end together, and the workers would idle until then."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """One that outlasts its turn goes on beside the next, so a slow client holds up nobody."""
        await self._lock.acquire()
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        turn.add_done_callback(lambda _: self._lock.release())
        loop.call_later(TURN_SECONDS, turn.cancel)
        try:
            yield
        finally:
            turn.cancel()
