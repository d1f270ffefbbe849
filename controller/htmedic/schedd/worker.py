"""Runs calls to a daemon in a process of their own, one at a time, each with a deadline."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import psutil
import structlog

from htmedic.child import Child
from htmedic.schedd import watchdog
from htmedic.schedd.queue import ScheddError, WorkerDied
from htmedic.schedd.serving import Reply, schedd_worker

Target = TypeVar("Target")
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")

DEADLINE_S = 60.0

log = structlog.get_logger()


class Worker(Generic[Target]):
    """`call(function, ...)` runs `function(target, ...)` there. The process starts on demand, and again after a death."""

    def __init__(self, target: Target, name: str, deadline_s: float = DEADLINE_S, nice: int = 0) -> None:
        self.last_call_s = 0.0  # inside the process, so a busy controller does not make the daemon seem slow
        self._target = target
        self._name = name
        self._deadline_s = deadline_s
        self._nice = nice
        self._child: Child | None = None
        self._handover: bytes | None = None
        self._marks = os.fdopen(os.memfd_create("marks"), "rb")  # where the process notes whose ad it is reading
        self._calling = False
        self._closed = False
        self._thread = ThreadPoolExecutor(1)  # does the waiting, and touches no state but the child

    async def call(
        self,
        function: Callable[Concatenate[Target, Arguments], Answer],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer:
        answer: Answer = await asyncio.wrap_future(self._thread.submit(self._call, (function, args, kwargs)))
        return answer

    def call_and_wait(
        self,
        function: Callable[Concatenate[Target, Arguments], Answer],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Answer:
        answer: Answer = self._thread.submit(self._call, (function, args, kwargs)).result()
        return answer

    def progress(self) -> float:
        """Differs from one time to the next, unless the process has done nothing but wait for its daemon."""
        with suppress(psutil.Error):
            if self._calling and (child := self._child):
                return sum(psutil.Process(child.process.pid).cpu_times()[:2])
        return time.monotonic()

    def rest(self) -> None:
        """End the process once the calls made so far are done, to give its memory back."""
        self._thread.submit(self._stop)

    def close(self) -> None:
        self._closed = True
        if child := self._child:
            child.process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._stop()
        self._marks.close()

    def __enter__(self) -> "Worker[Target]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    def _call(self, request: object) -> Any:
        if self._child and self._child.process.poll() is not None:
            self._stop()
        new, marks = self._child is None, self._marks.fileno()
        try:
            child = self._child = self._child or Child(
                schedd_worker, self._target, self._handover, marks, descriptors=[marks], logs=False
            )
        except OSError as error:
            raise ScheddError(f"cannot start a worker for {self._name}: {error.strerror}") from None
        if new:  # on a busy machine, starting must not use up the daemon's time
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, child.process.pid, os.getpriority(os.PRIO_PROCESS, 0) + self._nice)
            self._handover = None  # once: if it is what a worker dies of, the next starts afresh
            self._exchange(child, None, max(self._deadline_s, DEADLINE_S))
        return self._exchange(child, request, self._deadline_s)

    def _exchange(self, child: Child, request: object, deadline_s: float) -> Any:
        timer = threading.Timer(0 if self._closed else deadline_s, child.process.kill)
        timer.start()
        try:
            self._calling = True
            if request is not None:
                child.connection.send(request)
            reply: Reply = child.connection.recv()
        except (EOFError, OSError):
            late = timer.finished.wait(0.05)
            self._stop()
            culprit = watchdog.take_culprit(self._marks.fileno())
            if late:
                raise ScheddError(f"{self._name}: no answer within {deadline_s:g} s") from None
            raise WorkerDied(f"{self._name}: the worker process died", culprit) from None
        finally:
            self._calling = False
            timer.cancel()
        if reply.handover:
            self._handover = reply.handover
            self._stop()
        self.last_call_s = reply.took_s
        if reply.trace:
            log.error("a call to HTCondor failed unexpectedly", daemon=self._name, exception=reply.trace)
        if reply.error is not None:
            raise ScheddError(reply.error)
        return reply.answer
