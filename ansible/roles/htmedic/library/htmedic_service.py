#!/usr/bin/python
"""Changes a service's release and files as one step: check, remember, switch, restart, and go back if it is unwell.

Separate tasks and handlers cannot promise that, as a lost connection would leave a host half way.
"""

from __future__ import annotations

import grp
import os
import pwd
import re
import tempfile
import time
import urllib.request
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    BACKUPS,
    CONTROLLER,
    PARTS,
    SECRET_NAMES,
    SECRETS,
    Failure,
    Part,
    account_of,
    ask_controller,
    attempt,
    deployed_secrets,
    ensure_folder,
    is_active,
    read_json,
    read_text,
    run,
    serve,
    write_file,
    write_json,
    write_link,
)

Entries = dict[str, Any]  # by path: {"link"}, or {"content", "mode", "owner", "group"}, or None for nothing
_BACKUP = BACKUPS / "before-upgrade.tar.gz"
_SETTLE_S, _HEALTH_S = 1.5, 60


def look_at(paths: Iterable[str]) -> Entries:
    found: Entries = {}
    for path in paths:
        if os.path.islink(path):
            found[path] = {"link": os.readlink(path)}
        elif os.path.exists(path):
            status = os.stat(path)
            found[path] = {"content": Path(path).read_bytes().decode(errors="surrogateescape")}
            found[path] |= {"mode": status.st_mode & 0o7777, "owner": "root", "group": "root"}
            with suppress(KeyError):
                found[path] |= {
                    "owner": pwd.getpwuid(status.st_uid).pw_name,
                    "group": grp.getgrgid(status.st_gid).gr_name,
                }
        else:
            found[path] = None
    return found


def put(entries: Entries) -> None:
    for name, entry in entries.items():
        path = Path(name)
        if entry is None:
            path.unlink(missing_ok=True)
        elif "link" in entry:
            write_link(path, entry["link"])
        else:
            write_file(path, **entry)


def answers(route: str) -> bool:
    with suppress(OSError, KeyError, Failure):
        url = read_json(CONTROLLER.state_dir / "console.json")["url"]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/{route}", timeout=10):
            return True
    return False


class Service:
    def __init__(self, part: Part) -> None:
        self.part = part
        self._undo_file = part.folder / "undo.json"
        # A controller that was in sync with a schedd must be so again.
        self._route = "readyz" if part is CONTROLLER and answers("readyz") else "healthz"

    def remember(self, earlier: Entries, backed_up: bool) -> None:
        undo = read_json(self._undo_file)
        if not undo.get("unfinished"):  # or else what it holds is still the last state that worked
            undo = {"entries": {}, "backed_up": False}
        undo = {"entries": earlier | undo["entries"], "backed_up": backed_up or undo["backed_up"], "unfinished": True}
        write_json(self._undo_file, undo, 0o600)

    def is_unfinished(self) -> bool:
        return bool(read_json(self._undo_file).get("unfinished"))

    def finish(self) -> None:
        write_json(self._undo_file, read_json(self._undo_file) | {"unfinished": False}, 0o600)
        self.part.restart_note.unlink(missing_ok=True)

    def restart(self) -> None:
        began, unit = time.time(), self.part.unit
        run("systemctl", "daemon-reload")
        try:
            if attempt("systemctl", "restart", unit).returncode:
                raise Failure("it did not start")
            pid = self._main_pid()
            time.sleep(_SETTLE_S)
            give_up = time.monotonic() + _HEALTH_S
            while self._main_pid() == pid != "0":
                if self.part is not CONTROLLER or answers(self._route):
                    return
                if time.monotonic() > give_up:
                    raise Failure(f"its /{self._route} does not answer that all is well")
                time.sleep(0.3)
            raise Failure("it stopped just after it started")
        except Failure as error:
            attempt("journalctl", "--sync")
            log = attempt("journalctl", "--unit", unit, f"--since=@{began:.3f}", "--lines=12", "--output=cat").stdout
            raise Failure(f"{error}. Its log ends:\n{log.strip()}") from None

    def go_back(self) -> str:
        """Says what became of the service."""
        undo = read_json(self._undo_file)
        if undo.get("entries", {}).get(str(self.part.folder / "current"), True) is None or not undo:
            return "has no earlier version to go back to"
        put(undo["entries"])
        self._route, outcome = "healthz", f"is back at {self.part.current()}, with its earlier settings"
        try:
            try:
                self.restart()
            except Failure:
                if not undo["backed_up"]:
                    raise
                run("systemctl", "stop", self.part.unit)  # the newer one has migrated the store
                ask_controller("restore", _BACKUP)
                self.restart()
                outcome += f" and the state in {_BACKUP}"
        except Failure as error:
            return f"does not run with its earlier version either ({error})"
        self.finish()
        return outcome

    def _main_pid(self) -> str:
        return run("systemctl", "show", "--property=MainPID", "--value", self.part.unit)


def validate(program: Path, file: dict[str, Any], content: str) -> None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape", newline="") as copy:
        copy.write(content)
        copy.flush()
        if (done := attempt(program, *file["validate"], copy.name)).returncode:
            reason = done.stderr.strip().replace(copy.name, file["path"])
            reason = re.sub(r"(https?://)\S+", r"\1...", reason)  # a quoted line may hold a webhook's address
            raise Failure(f"{reason}\nThe new file was refused, and the service was left as it was.")


def converge(module: AnsibleModule, part: Part, release: str, files: list[dict[str, Any]]) -> dict[str, Any]:
    current, program = part.folder / "current", part.folder / release / "bin" / part.user
    wanted: Entries = {
        str(current): {"link": release},
        f"/usr/local/bin/{part.user}": {"link": f"{current}/bin/{part.user}"},
    }
    if part is CONTROLLER:  # a secret that the inventory no longer has is taken away
        wanted |= dict.fromkeys(map(str, deployed_secrets()))
        if names := sorted(path.name for file in files if (path := Path(file["path"])).parent == SECRETS):
            wanted[str(SECRET_NAMES)] = {"content": "\n".join(names), "mode": 0o644, "owner": "root", "group": "root"}
    for file in files:
        content = file["secret"] if file["content"] is None else file["content"]
        wanted[file["path"]] = {
            "content": content,
            "mode": int(file["mode"], 8),
            "owner": file["owner"],
            "group": "root",
        }
    present = look_at(wanted)
    changes = {path: entry for path, entry in wanted.items() if entry != present[path]}
    for file in files:
        if file["validate"] and program.exists() and (file["path"] in changes or str(current) in changes):
            validate(program, file, wanted[file["path"]]["content"])

    service = Service(part)
    reloads = {file["path"] for file in files if file["reload"]}
    restart = (
        bool(set(changes) - reloads)
        or part.restart_note.exists()
        or service.is_unfinished()
        or not is_active(part.unit)
    )
    enable = attempt("systemctl", "is-enabled", part.unit).stdout.strip() != "enabled"
    result = {"changed": bool(changes) or restart or enable, "files": sorted(changes), "restarted": restart}
    result["diff"] = [
        {"before_header": path, "after_header": path, "before": read_text(Path(path)) or "", "after": file["content"]}
        for file in files
        if (path := file["path"]) in changes and file["content"] is not None
    ]
    if module.check_mode or not result["changed"]:
        return result
    if not account_of(part) or not program.exists():
        raise Failure(f"{release} is not installed on this host; run deploy.yml")

    back_up = part is CONTROLLER and part.current() not in (None, release) and not service.is_unfinished()
    if back_up := back_up and (part.state_dir / "state.db").exists():
        ensure_folder(BACKUPS, 0o700, owner=part)
        ask_controller("backup", "--no-history", "--force", _BACKUP)
    service.remember({path: present[path] for path in changes}, back_up)
    try:
        put(changes)
        if enable:
            run("systemctl", "enable", "--no-reload", part.unit)
        if restart:
            service.restart()
        elif changes:
            run("systemctl", "reload", part.unit)
    except (Failure, OSError) as error:
        raise Failure(f"{part.unit} failed with {release}, and {service.go_back()}. The cause: {error}") from None
    service.finish()
    return result


def change(module: AnsibleModule, part: str, release: str, files: list[dict[str, Any]], undo: bool) -> dict[str, Any]:
    if not undo:
        return converge(module, PARTS[part], release, files)
    return {"changed": True, "outcome": "would go back" if module.check_mode else Service(PARTS[part]).go_back()}


if __name__ == "__main__":
    serve(
        change,
        part={"choices": list(PARTS), "required": True},
        release={"type": "str"},
        undo={"type": "bool", "default": False},  # the last change, which another host has found wanting
        files={
            "type": "list",
            "elements": "dict",
            "default": [],
            "options": {
                "path": {"type": "path", "required": True},
                "content": {"type": "str"},
                "secret": {"type": "str", "no_log": True},  # content that is never shown
                "mode": {"type": "str", "default": "0644"},
                "owner": {"type": "str", "default": "root"},
                "reload": {"type": "bool", "default": False},  # a change needs no restart
                "validate": {"type": "list", "elements": "str"},  # arguments for the release's command, before the file
            },
        },
    )
