"""Copies a state folder into one file while the controller runs, and puts such a copy back.

A restore has two steps. `stage_restore` unpacks and checks the file, and leaves it in the state folder under one name.
`finish_restore` moves it into place. That is done by whoever holds the folder's lock, and done again if cut short.
"""

import gzip
import io
import json
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from htmedic.store.database import STATE_FILE, Database, connect, migrate, read_meta, transaction, write_meta
from htmedic.store.history import (
    MINUTES,
    RAW,
    NewerHistory,
    is_damage,
    open_segment,
    segment_path,
    segments,
)
from htmedic.store.schema import MIGRATIONS
from htmedic_protocol import __version__
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import sync

PAUSED_BY_RESTORE = "a restore, which could not read the old journal"
BACKUP_FORMAT = 1
_MANIFEST = "htmedic-backup.json"
_WAITING = "restore.waiting"
_ASIDE_NOTE = ".replaced"  # in the waiting folder: where what it replaces goes
_HISTORY = "history"
_OUTBOXES = ("remote-write.db", "mail.db")
_ENTRY = "time, token, schedd, cluster, proc, kind, rule"  # tells an entry in two stores, whose ids may differ
_THAT_ENTRY = f"FROM journal WHERE ({_ENTRY}) IS (?, ?, ?, ?, ?, ?, ?)"
# Databases and tokens at the top, keys, and history. Locks, the console's address and SQLite's side files are not kept.
_KEPT = re.compile(
    r"(?!console\.json$)\w[\w.-]*\.(db|json|token)|keys/controller\.key|keys/nodes/\w[\w.-]*\.json|history/\w[\w-]*\.db"
)


class Backup(NamedTuple):
    created: float
    version: str
    history_files: int
    damaged: list[str]  # files that were left out


class Staged(NamedTuple):
    created: float
    version: str
    keys: bool  # whether keys and tokens are restored too
    replaced: Path | None  # where the databases that were there go


def write_backup(state_dir: Path, file: Path, history: bool = True) -> Backup:
    if not (state_dir / STATE_FILE).is_file():
        raise HtmedicError(f"{state_dir} has no {STATE_FILE}; name the controller's folder with --state-dir")
    if not file.parent.is_dir():
        raise HtmedicError(f"cannot write {file}: there is no folder {file.parent}")
    if not os.access(file.parent, os.W_OK):
        raise HtmedicError(f"cannot write {file}: this user may not write in {file.parent}")
    created, damaged, history_files = time.time(), [], 0
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as scratch:
        partial, snapshot = Path(scratch, "backup"), Path(scratch, "snapshot")
        partial.touch(0o600)
        with tarfile.open(partial, "w:gz", compresslevel=1) as archive:
            manifest = {"format": BACKUP_FORMAT, "version": __version__, "created": created}
            _add(archive, _MANIFEST, json.dumps(manifest).encode())
            for path in _kept_files(state_dir, history):
                name = path.relative_to(state_dir).as_posix()
                try:
                    if path.suffix == ".db":
                        _snapshot(path, snapshot)
                        if name == STATE_FILE:
                            _check_store(snapshot, str(path))
                        archive.add(snapshot, name)
                        history_files += path.parent.name == _HISTORY
                    else:
                        _add(archive, name, path.read_bytes())
                except (sqlite3.DatabaseError, FileNotFoundError) as error:
                    if name != STATE_FILE and not path.exists():
                        continue  # rolled up, expired or revoked meanwhile
                    if name == STATE_FILE or not (isinstance(error, sqlite3.DatabaseError) and is_damage(error)):
                        raise HtmedicError(f"cannot copy {path} to {file.parent}: {error}") from None
                    damaged.append(name)
        sync(partial)
        partial.replace(file)
    sync(file.parent)
    return Backup(created, __version__, history_files, damaged)


def _kept_files(state_dir: Path, history: bool) -> Iterator[Path]:
    """The store before the history, which is written first, so that the copy knows of no sample that it lacks."""
    for folder in (state_dir, state_dir / "keys", state_dir / "keys" / "nodes"):
        if folder.is_dir():
            found = sorted(folder.iterdir())
            yield from (path for path in found if _KEPT.fullmatch(path.relative_to(state_dir).as_posix()))
    folder = state_dir / _HISTORY
    for start in sorted({start for start, _ in segments(folder)}) if history else ():
        # Raw first: roll-up makes the other file before it removes this one.
        yield from (segment_path(folder, kind, start) for kind in (RAW, MINUTES))


def _snapshot(path: Path, copy: Path) -> None:
    """One read transaction, which holds up no writer."""
    copy.unlink(missing_ok=True)
    copy.touch(0o600)
    with closing(connect(path, read_only=True)) as db:
        db.execute("VACUUM INTO ?", (str(copy),))


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = len(content), 0o600, int(time.time())
    archive.addfile(member, io.BytesIO(content))


def _check_store(path: Path, what: str) -> None:
    with closing(connect(path, read_only=True)) as db:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise HtmedicError(f"{what} was written by a newer htmedic; use that version")
        if not version or db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("the store is empty or damaged")


def stage_restore(file: Path, state_dir: Path, keys: bool = False) -> Staged:
    """A folder with a key of its own keeps its keys and tokens, unless `keys`: a revoked one must stay revoked."""
    if restore_is_waiting(state_dir):
        raise HtmedicError(f"another restore is waiting for the controller in {state_dir}; restart the controller")
    keys = keys or not (state_dir / "keys" / "controller.key").exists()
    with open(file, "rb") as source:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=state_dir, prefix=".restore.") as scratch:
            folder = Path(scratch, "unpacked")
            try:
                created, version = _unpack(source, folder, keys, file)
                _check_store(folder / STATE_FILE, f"the store in {file}")
            except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, sqlite3.DatabaseError) as error:
                raise HtmedicError(
                    f"{file} is damaged, or is not from htmedic backup ({error}); nothing was changed"
                ) from None
            aside = state_dir / f"replaced-{time.strftime('%Y%m%dT%H%M%S')}-{Path(scratch).suffix[1:5]}"
            (folder / _ASIDE_NOTE).write_text(aside.name)
            for path in (folder, *folder.rglob("*")):
                path.chmod(0o700 if path.is_dir() else 0o600)
                _give_to_owner(path, state_dir)
                sync(path)
            replaces = (state_dir / STATE_FILE).exists()
            folder.rename(state_dir / _WAITING)
    sync(state_dir)
    return Staged(created, version, keys, aside if replaces else None)


def _unpack(source: io.BufferedReader, folder: Path, keys: bool, file: Path) -> tuple[float, str]:
    with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        manifest: tuple[float, str] | None = None
        for member in archive:
            if not member.isfile() or not _KEPT.fullmatch(member.name) or not (content := archive.extractfile(member)):
                raise tarfile.TarError(f"it holds {member.name}")
            if member.name == _MANIFEST:
                manifest = _read_manifest(content.read(4096), file)
            elif keys or member.name.endswith(".db"):
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / member.name, "wb") as target:
                    shutil.copyfileobj(content, target)
        while stream.read(1 << 20):  # gzip checks its sum at the end
            pass
    if manifest is None or not (folder / STATE_FILE).exists():
        raise tarfile.TarError(f"it lacks {STATE_FILE if manifest else _MANIFEST}")
    return manifest


def _read_manifest(content: bytes, file: Path) -> tuple[float, str]:
    try:
        manifest = json.loads(content)
        if manifest["format"] > BACKUP_FORMAT:
            raise HtmedicError(f"{file} was written by a newer htmedic, {manifest['version']}; use that version")
        return float(manifest["created"]), str(manifest["version"])
    except (ValueError, KeyError, TypeError):
        raise tarfile.TarError(f"its {_MANIFEST} cannot be read") from None


def restore_is_waiting(state_dir: Path) -> bool:
    return os.path.isdir(state_dir / _WAITING)


def finish_restore(state_dir: Path) -> None:
    """Does nothing unless one is waiting. The caller holds the folder's lock, and has no database open."""
    if not restore_is_waiting(state_dir):
        return
    waiting = state_dir / _WAITING
    if (waiting / _ASIDE_NOTE).exists():
        aside = state_dir / (waiting / _ASIDE_NOTE).read_text()
        if (waiting / STATE_FILE).exists() and (state_dir / STATE_FILE).exists():
            try:
                _carry_over(state_dir / STATE_FILE, waiting / STATE_FILE)
            except sqlite3.Error:  # the usual reason for a restore. What was done since is not known, so do no more
                with closing(connect(waiting / STATE_FILE)) as db:
                    write_meta(db, "paused", {"who": PAUSED_BY_RESTORE, "since": time.time()})
        for name in _OUTBOXES:  # an earlier one would send everything since again, and forget who has turned mail off
            if _is_as_usable(state_dir / name, waiting / name):
                (waiting / name).unlink()
        for path in sorted(waiting.iterdir()):
            if path.name not in (_HISTORY, _ASIDE_NOTE):
                _put_aside(state_dir / path.name, aside)
                path.rename(state_dir / path.name)
        _merge_history(waiting / _HISTORY, state_dir / _HISTORY, aside)
        sync(state_dir)
    shutil.rmtree(waiting)


def _carry_over(present: Path, restored: Path) -> None:
    """What was done to jobs since the backup still counts against their attempts, and a pause stays in force."""
    with closing(connect(present)) as old, closing(connect(restored)) as new:
        if paused := read_meta(old, "paused"):
            write_meta(new, "paused", paused)
        migrate(old)
        migrate(new)
        names = "SELECT name FROM pragma_table_info('journal') WHERE name != 'id'"
        shared = [name for (name,) in new.execute(names) if (name,) in old.execute(names).fetchall()]
        columns, blanks = ", ".join(f'"{name}"' for name in shared), ", ".join("?" * len(shared))
        _carry_outcomes(old, new)
        last = new.execute("SELECT coalesce(max(time), 0), coalesce(max(id), 0) FROM journal").fetchone()
        # By id too, since the clock may have gone back.
        later = old.execute(f"SELECT id, {_ENTRY} FROM journal WHERE time >= ? OR id > ? ORDER BY id", last)
        missing = [number for number, *entry in later if not new.execute(f"SELECT 1 {_THAT_ENTRY}", entry).fetchone()]
        with transaction(new):
            rows = (old.execute(f"SELECT {columns} FROM journal WHERE id = ?", (each,)).fetchone() for each in missing)
            new.executemany(f"INSERT INTO journal ({columns}) VALUES ({blanks})", rows)


def _carry_outcomes(old: Database, new: Database) -> None:
    """An order that was under way during the backup would otherwise be taken up again."""
    unsettled = new.execute(f"SELECT id, {_ENTRY} FROM journal WHERE outcome IN ('pending', 'unknown')").fetchall()
    outcome = "outcome, detail, new_cluster, new_proc, settled"
    with transaction(new):
        for number, *entry in unsettled:
            if row := old.execute(f"SELECT {outcome} {_THAT_ENTRY}", entry).fetchone():
                new.execute(f"UPDATE journal SET ({outcome}) = (?, ?, ?, ?, ?) WHERE id = ?", (*row, number))


def _is_as_usable(present: Path, restored: Path) -> bool:
    """Both exist, and the present one is sound and of the same format."""
    with (
        suppress(sqlite3.Error),
        closing(connect(present, read_only=True)) as old,
        closing(connect(restored, read_only=True)) as new,
    ):
        same = old.execute("PRAGMA user_version").fetchone() == new.execute("PRAGMA user_version").fetchone()
        return bool(same and old.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
    return False


def _merge_history(restored: Path, folder: Path, aside: Path) -> None:
    """A file that is there has all that its copy has, so it stays, unless this version cannot read it."""
    for start, kind in segments(folder):
        path = segment_path(folder, kind, start)
        try:
            open_segment(path).close()
        except sqlite3.DatabaseError as error:
            if isinstance(error, NewerHistory) or is_damage(error):
                _put_aside(path, aside)
    for path in sorted(restored.glob("*.db")):
        folder.mkdir(exist_ok=True, mode=0o700)
        _give_to_owner(folder, folder.parent)
        if not (folder / path.name).exists():
            _put_aside(folder / path.name, aside)  # SQLite's side files, which would be applied to the copy
            partial = (folder / path.name).with_suffix(".partial")  # the history may be on a disk of its own
            shutil.copy(path, partial)
            _give_to_owner(partial, folder)
            sync(partial)
            partial.rename(folder / path.name)
        path.unlink()


def _put_aside(path: Path, aside: Path) -> None:
    for each in (path, *(Path(f"{path}-{side}") for side in ("wal", "shm", "journal"))):
        if each.exists():
            aside.mkdir(exist_ok=True, mode=0o700)
            _give_to_owner(aside, aside.parent)
            shutil.move(each, aside / each.name)


def _give_to_owner(path: Path, folder: Path) -> None:
    """Root, restoring a service's folder, must not lock the service out."""
    if os.geteuid() == 0:
        os.chown(path, folder.stat().st_uid, folder.stat().st_gid, follow_symlinks=False)
