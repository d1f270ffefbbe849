import json
import sys
import time
from typing import NamedTuple

import pytest

from htmedic.cli import main


class Done(NamedTuple):
    raw: bytes
    stderr: str

    @property
    def stdout(self):
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw)


@pytest.fixture
def htmedic(capfdbinary, monkeypatch, tmp_path):
    """The command, in this process and in an empty folder. Checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["htmedic", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfdbinary.readouterr()
        code = ended.value.code
        code, message = (1, code) if isinstance(code, str) else (code, "")
        assert code == status, (out, err, message)
        return Done(out, err.decode() + message)

    return run


@pytest.fixture
def utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()
