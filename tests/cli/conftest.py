import os
import sys
from typing import NamedTuple

import pytest

from htmedic.cli import main


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def htmedic(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder, with no pool and no controller in reach."""
    for name in [name for name in os.environ if name.startswith(("HTMEDIC_", "_condor_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    monkeypatch.setenv("HTMEDIC_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["htmedic", *map(str, words)])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        code = end.value.code
        return Done(1, out, err + code) if isinstance(code, str) else Done(int(code or 0), out, err)

    return run
