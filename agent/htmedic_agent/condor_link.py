"""Puts questions to the helper child without ever waiting for it. A child that hangs or dies is replaced."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict, cast

from htmedic_agent.loop import Loop
from htmedic_agent.procfs import now_ms

HELPER_COMMAND = (sys.executable, "-P", "-m", "htmedic_agent.condor_helper")
DEADLINE_MS = 45_000
ANSWERS_A_CHILD = 5000  # the bindings leak a little with each, so it is then replaced at a quiet moment
_FIRST_RESTART_S, _LONGEST_RESTART_S = 1.0, 60.0


class BusySlot(NamedTuple):
    name: str
    job: str
    started: int
    starter: int | None = None


class HelperReply(TypedDict, total=False):
    error: str
    execute_dirs: list[str]
    startd: bool
    schedd: bool
    logs: dict[str, str]
    slots: list[tuple[str, str, int, int | None]]
    gpus: dict[str, list[Any]]  # by slot: the fields of a GpuAd
    disks: dict[str, list[Any]]  # and of a DiskAd
    refusal: str  # in place of all else, from a child that cannot load the bindings


class CondorLink:
    """`on_answer(question, answer, asked_ms)`. The question `host` is answered unasked, whenever the child starts."""

    def __init__(self, loop: Loop, command: Sequence[str], on_answer: Callable[[str, HelperReply, int], None]) -> None:
        self._loop = loop
        self._command = command
        self._on_answer = on_answer
        self._child: subprocess.Popen[bytes] | None = None
        self._received = b""
        self._asked: tuple[str, int] | None = None
        self._waiting: list[str] = []
        self._restart_s = _FIRST_RESTART_S
        self._start()
        loop.every(5.0, self._check_deadline)

    def ask(self, question: str) -> None:
        if question not in self._waiting:
            self._waiting.append(question)
        self._send_next()

    def close(self) -> None:
        if child := self._child:
            assert child.stdin and child.stdout
            self._child = None
            self._loop.forget(child.stdout.fileno())
            child.kill()
            child.stdin.close()
            child.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.2)

    def _start(self) -> None:
        self._received, self._asked, self._answers = b"", ("host", now_ms()), 0
        try:
            self._child = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        except OSError as error:
            self._replace(f"could not start: {error.strerror}")
            return
        assert self._child.stdout
        os.set_blocking(self._child.stdout.fileno(), False)
        self._loop.watch(self._child.stdout.fileno(), self._read)

    def _send_next(self) -> None:
        if self._child and self._child.stdin and self._waiting and not self._asked:
            self._asked = (self._waiting.pop(0), now_ms())
            with suppress(BrokenPipeError):  # its stdout is about to say the same
                self._child.stdin.write(self._asked[0].encode() + b"\n")

    def _read(self) -> None:
        assert self._child and self._child.stdout
        data = self._child.stdout.read(1 << 16)
        if data == b"":
            self._replace("stopped")
            return
        *lines, self._received = (self._received + (data or b"")).split(b"\n")
        for line in lines:
            if self._asked and (answer := _answer_in(line)) is not None:
                (question, asked_ms), self._asked = self._asked, None
                if question != "host":
                    self._restart_s = _FIRST_RESTART_S
                self._answers += 1
                self._on_answer(question, answer, asked_ms)
        if self._answers > ANSWERS_A_CHILD and not self._asked and not self._waiting:
            self.close()
            self._start()
        self._send_next()

    def _check_deadline(self) -> None:
        if self._child and self._asked and now_ms() - self._asked[1] > DEADLINE_MS:
            self._replace(f"got no answer within {DEADLINE_MS // 1000} s")

    def _replace(self, why: str) -> None:
        self.close()
        (question, asked_ms), self._asked = self._asked or ("host", now_ms()), None
        self._loop.after(self._restart_s, self._start)
        self._restart_s = min(2 * self._restart_s, _LONGEST_RESTART_S)
        self._on_answer(question, {"error": f"the process that asks HTCondor {why}"}, asked_ms)


def _answer_in(line: bytes) -> HelperReply | None:
    """HTCondor's library prints an occasional line of its own."""
    try:
        answer = json.loads(line)
    except ValueError:
        return None
    return cast(HelperReply, answer) if isinstance(answer, dict) else None
