"""Keeps the answer to each applied preview for a while, so that whoever lost it can ask again without acting twice."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from htmedic.views.answers.acting import Applied

_LIFE_S = 600
_MOST_KEPT = 32


class ApplyingOnce:
    def __init__(self, apply: Callable[[str, str], Coroutine[Any, Any, Applied]]) -> None:
        self._apply = apply
        self._answers: dict[tuple[str, str], asyncio.Task[Applied]] = {}

    async def __call__(self, preview: str, who: str, again: bool = False) -> Applied:
        """With `again`, a key that has been applied gives its first answer, when that is ready, and not a refusal."""
        key = (preview, who)
        if key not in self._answers:
            self._answers[key] = asyncio.create_task(self._apply(preview, who))
            self._answers[key].add_done_callback(partial(self._forget_in_time, key))
        elif not again:
            return await self._apply(preview, who)
        return await self._answers[key]

    def _forget_in_time(self, key: tuple[str, str], answer: asyncio.Task[Applied]) -> None:
        if answer.cancelled() or answer.exception():
            self._answers.pop(key, None)
            return
        asyncio.get_running_loop().call_later(_LIFE_S, self._answers.pop, key, None)
        for old in [each for each, task in self._answers.items() if task.done()][:-_MOST_KEPT]:
            del self._answers[old]
