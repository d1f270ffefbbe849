"""Turns a bundle of wheels into a release that has been tried."""

from __future__ import annotations

import shutil
import tarfile
import tempfile
from pathlib import Path

from ansible.module_utils.htmedic import COMPLETE, Failure, Part, relabel, run

_UNUSED = {"agent": "|site-packages/htmedic/", "client": "|site-packages/(apprise|fastapi|markdown|oauthlib|uvicorn)/"}


def unpack_release(part: Part, folder: Path, python: str) -> None:
    """Needs neither the network nor the host's pip: the bundle brings its own."""
    bundle = max(part.folder.glob("*.tar"), key=lambda path: path.stat().st_mtime)
    for other in part.folder.iterdir():
        if other.is_dir() and not other.is_symlink() and other.name != part.current():
            shutil.rmtree(other)
    with tempfile.TemporaryDirectory(dir=part.folder) as scratch, tarfile.open(bundle) as archive:
        for member in archive:
            if content := archive.extractfile(member):
                Path(scratch, Path(member.name).name).write_bytes(content.read())
        wheels = sorted(Path(scratch).glob("*.whl"))
        pip, own = (next(path for path in wheels if path.name.startswith(name)) for name in ("pip-", "htmedic-"))
        inner = folder / "bin" / "python"
        run(python, "-I", "-m", "venv", "--without-pip", folder)
        run(
            inner, "-I", pip / "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir", "install", "--quiet",
            "--no-index", "--no-deps", "--no-compile", *(path for path in wheels if path not in (pip, own)), own,
        )  # fmt: skip
    # Those who run it cannot write here, so what it imports is compiled now.
    unused = r"/tests?/|plotly|narwhals|pygments/lexers" + _UNUSED.get(part.name, "")
    run(inner, "-I", "-m", "compileall", "-q", "-x", unused, folder / "lib")
    relabel(folder)
    try:
        run(inner, "-I", "-W", "ignore", "-c", "import htcondor2, zmq; assert zmq.has('curve')", user=part)
        run(folder / "bin" / part.command, "--version", user=part)
    except Failure as error:
        raise Failure(f"{folder.name} does not run on this host, and nothing was switched to it: {error}") from None
    run("sync", "--file-system", folder)
    (folder / COMPLETE).touch()
    bundle.unlink()
