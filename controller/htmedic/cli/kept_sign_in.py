"""A researcher's last sign-in, in a file of their own, so that a loop of commands costs the schedd one."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from htmedic.cli.token_fetch import FETCH
from htmedic_protocol.files import write_atomically

_SET_BY_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES")


class KeptSignIn:
    """Where there is no private place for it, each command signs in. The controller says when it has expired."""

    def __init__(self, url: str) -> None:
        home = os.environ.get("XDG_RUNTIME_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._path = Path(home, "htmedic", f"sign-in-{_digest(url)[:16]}")

    def read(self) -> str:
        with suppress(OSError, ValueError):
            if _is_private(self._path.parent) and _is_private(self._path):
                circumstances, token = self._path.read_text("ascii").split()
                return token if circumstances == _circumstances() and token.isprintable() else ""
        return ""

    def write(self, token: str) -> None:
        folder = self._path.parent
        with suppress(OSError, StopIteration):
            # Under sudo the home may be another user's.
            if folder.is_absolute() and next(filter(Path.exists, folder.parents)).stat().st_uid == os.geteuid():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if _is_private(folder):
                    write_atomically(self._path, f"{_circumstances()} {token}\n")


def _is_private(path: Path) -> bool:
    status = path.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _circumstances() -> str:
    """Many variables can change whom HTCondor takes the caller for, so a sign-in is reused only if none has changed."""
    variables = sorted(each for each in os.environ.items() if each[0] not in _SET_BY_THE_SHELL)
    program = shutil.which(FETCH[0])
    return _digest(repr((variables, os.uname().nodename, program and os.stat(program).st_mtime_ns)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
