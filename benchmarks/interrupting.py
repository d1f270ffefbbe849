"""Lets a benchmark take down its processes, pools, folders and cgroups when it gets SIGINT, SIGTERM or SIGHUP.

It runs in a child with a process group of its own, so that a signal to the caller's group kills nothing halfway. The
parent passes the signal on, which unwinds the benchmark's `with` blocks, and then kills whatever descendant is left.
"""

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import psutil

_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_ASK_AGAIN_S = 0.1


def run_tidily(main: Callable[[], None]) -> None:
    prctl = ctypes.CDLL(None).prctl
    heeded = _SIGNALS - ({signal.SIGHUP} if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else set())  # nohup
    signal.pthread_sigmask(signal.SIG_BLOCK, heeded | {signal.SIGCHLD})
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if child := os.fork():
        sys.exit(_supervise(child, heeded))
    os.setpgid(0, 0)
    prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    for number in heeded:
        signal.signal(number, _unwind)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, heeded | {signal.SIGCHLD})
    main()


def _unwind(number: int, frame: FrameType | None) -> None:
    """Not while something is being set up or taken down, which would be left half done. The parent asks again."""
    if any(each.f_code.co_name in ("__enter__", "__exit__") for each, _ in traceback.walk_stack(frame)):
        return
    for each in _SIGNALS:
        signal.signal(each, lambda *_: None)
    raise SystemExit(128 + number)


def _supervise(child: int, heeded: set[signal.Signals]) -> int:
    """The exit status."""
    received: list[int] = []
    for number in heeded:
        signal.signal(number, lambda number, _: received.append(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, heeded)
    while (ended := os.waitpid(-1, os.WNOHANG))[0] != child:
        if not ended[0]:
            if received:
                os.kill(child, received[0])
            signal.sigtimedwait([signal.SIGCHLD], _ASK_AGAIN_S)
    while left := psutil.Process().children():  # as each dies, its own children become ours
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
                process.wait()
    status = os.waitstatus_to_exitcode(ended[1])
    return 128 + received[0] if received else status if status >= 0 else 128 - status
