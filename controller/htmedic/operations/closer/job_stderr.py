"""Finds the stderr or stdout of a job's last run, and refuses a file that may hold another run's."""

import posixpath
import shlex
from contextlib import suppress
from typing import NamedTuple

from htmedic.operations.closer import CloserLook
from htmedic.operations.closer.user_files import FileEnd, UnreadableFile, read_end
from htmedic.schedd import peers
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import has, moment, text, value
from htmedic.views.wording import failures as wording

_CLOCKS_DIFFER_S = 5
_NODES_CLOCK_DIFFERS_S = 30  # where the node wrote the file itself


class Stderr(NamedTuple):
    path: str
    text: str
    with_output: bool


class NoStderr(Exception):
    """Its message is a sentence that says why, and is safe to show."""


def read_stderr(look: CloserLook, ad: ClassAd) -> Stderr:
    return _read_stream(look, ad, text(ad, "Err"), peers.is_copied_back(ad))


def read_stdout(look: CloserLook, ad: ClassAd) -> Stderr | None:
    """None unless it is a file of its own that can be used."""
    if (name := text(ad, "Out")) != text(ad, "Err"):
        with suppress(NoStderr):
            return _read_stream(look, ad, name, peers.is_copied_back(ad) and value(ad, "StreamOut") is not True)
    return None


def _read_stream(look: CloserLook, ad: ClassAd, name: str | None, copied: bool) -> Stderr:
    folder = text(ad, "Iwd") or ""
    if not name or name in ("/dev/null", "NUL"):
        raise NoStderr(wording.NOT_KEPT)
    target = _remapped(name, text(ad, "TransferOutputRemaps"))
    if destination := text(ad, "OutputDestination") or ("://" in target and target):
        raise NoStderr(wording.sent_elsewhere(destination))
    if has(ad, "SUBMIT_Iwd"):
        path, end = _spooled(look, ad, name)
    else:
        path = posixpath.join(folder, target)
        end = _read(path, look)
        _check_that_it_is_this_runs(look, ad, path, end, copied)
    whole_lines = end.text.partition("\n")[2] if end.cut else ""
    return Stderr(path, whole_lines or end.text, with_output=text(ad, "Out") == name)


def _remapped(name: str, remaps: str | None) -> str:
    pairs = (each.partition("=") for each in (remaps or "").split(";"))
    return next((target.strip() for source, _, target in pairs if source.strip() == name), name)


def _read(path: str, look: CloserLook) -> FileEnd:
    try:
        return read_end(path, look.job.owner)
    except UnreadableFile as error:
        raise NoStderr(wording.unreadable(str(error))) from None


def _spooled(look: CloserLook, ad: ClassAd, name: str) -> tuple[str, FileEnd]:
    """In its own folder of the spool or, once fetched, where it was submitted."""
    places = [posixpath.join(text(ad, "Iwd") or "", posixpath.basename(name))]
    if fetched := moment(ad, "StageOutFinish"):
        target = _remapped(name, text(ad, "SUBMIT_TransferOutputRemaps"))
        places.append(posixpath.join(text(ad, "SUBMIT_Iwd") or "", target))
    for path in places:
        try:
            end = _read(path, look)
        except NoStderr:
            if fetched and path == places[-1]:
                raise
            continue
        _check_its_time(path, end, moment(ad, "JobCurrentStartDate") or 0, fetched or look.job.since, _CLOCKS_DIFFER_S)
        return path, end
    job = look.job
    raise NoStderr(
        wording.still_spooled(shlex.join(["condor_transfer_data", "-name", job.schedd, f"{job.cluster}.{job.proc}"]))
    )


def _check_that_it_is_this_runs(look: CloserLook, ad: ClassAd, path: str, end: FileEnd, copied: bool) -> None:
    job = look.job
    began, ended = moment(ad, "JobCurrentStartDate") or 0, moment(ad, "EnteredCurrentStatus") or job.since
    writers = look.call(peers.other_writers, (job.cluster, job.proc), path, began)
    # A file that is copied back replaces what was there, so the last job to end has it to itself.
    rivals = [each for each in writers if not (copied and each.at_its_end and (each.ended or 0) < ended)]
    if rivals:
        raise NoStderr(wording.shared(path, len(writers)))
    if end.size:
        _check_its_time(path, end, began, ended, _CLOCKS_DIFFER_S if copied else _NODES_CLOCK_DIFFERS_S)


def _check_its_time(path: str, end: FileEnd, began: float, ended: float, slack_s: float) -> None:
    if not began - slack_s <= end.modified <= ended + slack_s:
        raise NoStderr(wording.from_another_run(path, earlier=end.modified < began))
