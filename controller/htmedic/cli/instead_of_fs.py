"""Lets a researcher's command read a schedd that is too old for the bindings' FS authentication, as condor_q can."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from htmedic.cli.token_fetch import fetch_pool_token
from htmedic.schedd.condor import fs_refusal, setting
from htmedic_protocol.errors import HtmedicError

_VARIABLE = "_CONDOR_SEC_TOKEN_DIRECTORY"


@contextmanager
def token_instead_of_fs() -> Iterator[None]:
    """For workers that start meanwhile. A query takes its token only from a folder, so this makes a private one."""
    with ExitStack() as cleanup:
        with suppress(HtmedicError, OSError):  # the query then fails, and says why
            if fs_refusal("SCHEDD"):
                token, folder = fetch_pool_token(), Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
                (folder / "fetched").touch(0o600)
                (folder / "fetched").write_text(f"{token}\n")
                own = Path(setting("SEC_TOKEN_DIRECTORY") or os.path.expanduser("~/.condor/tokens.d")).absolute()
                for path in own.glob("[!.]*"):
                    (folder / f"own-{path.name}").symlink_to(path)
                cleanup.callback(_set_folder, os.environ.get(_VARIABLE))
                _set_folder(str(folder))
        yield


def _set_folder(folder: str | None) -> None:
    if folder is None:
        del os.environ[_VARIABLE]
    else:
        os.environ[_VARIABLE] = folder
