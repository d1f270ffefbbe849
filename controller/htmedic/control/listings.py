"""Turns at a full listing of a queue. A listing takes much memory, so few run at once, and one if it is routine."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

_AT_ONCE = 3
_PATIENCE_S = 3.0
_LONGEST_TURN = 10  # times the patience


class Listings:
    def __init__(self) -> None:
        self._urgent, self._routine = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(1)

    @asynccontextmanager
    async def turn(self, progress: Callable[[], object], routine: bool) -> AsyncIterator[None]:
        """One whose `progress` stands still is waiting for its schedd. That, or a very slow one, goes on without its turn."""
        turns = self._routine if routine else self._urgent
        await turns.acquire()
        with ExitStack() as turn:
            turn.callback(turns.release)
            watcher = asyncio.create_task(_when_still(progress, turn.close))
            try:
                yield
            finally:
                watcher.cancel()


async def _when_still(progress: Callable[[], object], then: Callable[[], None]) -> None:
    before = object()
    for _ in range(_LONGEST_TURN):
        if before == (before := progress()):
            break
        await asyncio.sleep(_PATIENCE_S)
    then()
