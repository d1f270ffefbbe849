"""Answers that are slow to work out. A page shows the last one, with its age, while the next is made."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

_QUICK_S = 0.1
_REST = 20  # times as long as an answer took, before it is made again
_SHARED_REST = 200  # times the CPU time of any renewal, before the next begins
_LIFE_S = 900
_MOST = 64


class KeptAnswer(NamedTuple):
    value: Any
    made: float
    took_s: float


class Kept:
    """A quick answer is not kept, so a small pool's figures are always fresh."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._answers: dict[Hashable, KeptAnswer] = {}
        self._resting_until = 0.0
        self._changing, self._renewing = threading.Lock(), threading.Lock()

    def get(self, key: Hashable, work: Callable[[], Any]) -> KeptAnswer:
        answer, now = self._answers.get(key), self._clock()
        if answer is None or not 0 <= now - answer.made <= _LIFE_S:
            return self._make(key, work)
        is_due = now - answer.made > _REST * answer.took_s and now >= self._resting_until
        if is_due and self._renewing.acquire(blocking=False):
            threading.Thread(target=self._renew, args=(key, work), daemon=True).start()
        return answer

    def _renew(self, key: Hashable, work: Callable[[], Any]) -> None:
        try:
            self._make(key, work)
        except Exception:  # the next request meets the fault itself, and reports it
            with self._changing:
                self._answers.pop(key, None)
        finally:
            self._resting_until = self._clock() + _SHARED_REST * time.thread_time()
            self._renewing.release()

    def _make(self, key: Hashable, work: Callable[[], Any]) -> KeptAnswer:
        began = self._clock()
        answer = KeptAnswer(work(), began, self._clock() - began)
        with self._changing:
            self._answers.pop(key, None)
            if answer.took_s > _QUICK_S:
                self._answers = dict([*self._answers.items(), (key, answer)][-_MOST:])
        return answer
