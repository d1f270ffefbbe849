"""The submit lines that mend a failure, where it takes the job's ad, its folder or the pool to know them."""

import posixpath
import re
from typing import NamedTuple

from htmedic.diagnosis.failures import Failure
from htmedic.diagnosis.findings import Finding, finding
from htmedic.operations.closer import CloserLook
from htmedic.operations.closer.user_files import AbsentFile, FolderNotFile, UnreadableFile, read_end
from htmedic.schedd.peers import microarch_of
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import has, text, value
from htmedic.views.wording import failures as wording
from htmedic.views.wording.advice import request_line

_SANDBOX = re.compile(r"^(/.*/dir_\d+(/scratch)?|/srv)/")
_PLAIN_PATH = re.compile(r"\w[\w.+@=/-]{0,200}")  # a job's stderr can name anything, and a submit file expands much
_PLAIN_LIST = re.compile(r"[\w.+@=/:?&%~, -]{0,2000}")
_NEWEST_LEVEL = 4


class Fix(NamedTuple):
    lines: tuple[str, ...] = ()
    evidence: str | None = None
    failure: Finding | None = None  # where the job's folder shows more than its words did


def fix_for(look: CloserLook, ad: ClassAd, failure: Finding) -> Fix:
    basis, name = failure.figures["basis"], str(failure.figures.get("name") or "")
    if failure.code == Failure.WRONG_CPU and basis in ("signal", "instructions"):
        return _newer_cpu(look, name)
    if basis == "gpu_not_asked_for":
        return Fix((request_line("gpus", 1),))
    if basis == "file" or (basis == "command" and re.search("[./]", name)):
        return _input_file(look, ad, name, say_if_absent=True)
    if basis == "module":
        return _own_module(look, ad, name)
    return Fix()


def _own_module(look: CloserLook, ad: ClassAd, name: str) -> Fix:
    """A file, or a package's folder."""
    top = name.partition(".")[0]
    for path in (top, f"{top}.py"):
        if (fix := _input_file(look, ad, path, say_if_absent=False, is_a_folder=path == top)).evidence:
            return fix._replace(failure=finding(Failure.MISSING_SOFTWARE.value, basis="own_module", name=top))
    return Fix()


def _newer_cpu(look: CloserLook, named: str) -> Fix:
    """The level that the loader named, or else the one above the node's."""
    level = look.call(microarch_of, look.job.node) if look.job.node else None
    wanted = int(named[-1]) if named else int(level[-1]) + 1 if level and re.fullmatch(r"x86_64-v\d", level) else None
    line = wording.requirement(f'Microarch >= "x86_64-v{wanted}"')
    return Fix(
        (line,) if wanted and wanted <= _NEWEST_LEVEL else (),
        level and wording.node_level(level, level == f"x86_64-v{_NEWEST_LEVEL}"),
    )


def _input_file(look: CloserLook, ad: ClassAd, name: str, say_if_absent: bool, is_a_folder: bool = False) -> Fix:
    folder, name = text(ad, "Iwd") or "", posixpath.normpath(_SANDBOX.sub("", name))
    if not _PLAIN_PATH.fullmatch(name) or has(ad, "SUBMIT_Iwd") or text(ad, "ShouldTransferFiles") == "NO":
        return Fix()
    path = posixpath.join(folder, name)
    try:
        read_end(path, look.job.owner, most_bytes=0)
        if is_a_folder:
            return Fix()
    except FolderNotFile:
        if not is_a_folder:
            return Fix()
    except AbsentFile:
        return Fix(evidence=wording.also_absent(folder) if say_if_absent else None)
    except UnreadableFile:
        return Fix()
    given = text(ad, "TransferInput") or ""
    inputs = [
        each.strip() for each in given.split(",") if each.strip() not in ("", f"{name}/")
    ]  # that sends only its contents
    lines = []
    if name not in map(posixpath.normpath, inputs):
        lines.append(f"transfer_input_files = {', '.join([*inputs, name])}")
    if "/" in name and value(ad, "PreserveRelativePaths") is not True:
        lines.append("preserve_relative_paths = true")
        if any(re.match(r"[^/:]+/[^/]", each) and posixpath.normpath(each) != name for each in inputs):
            lines = [f"transfer_input_files = {', '.join([*inputs, name.partition('/')[0]])}"]  # it would move those
    if not lines:
        return Fix()
    return Fix(tuple(lines) if _PLAIN_LIST.fullmatch(given) else (), wording.not_transferred(path))
