#!/usr/bin/python
"""Takes parts off a host. The controller's state and backups stay, with their account, unless `purge`."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    AGENT,
    BACKUPS,
    CONTROLLER,
    ETC,
    HOMES,
    OPT,
    PARTS,
    ROSTER,
    SECRETS,
    Part,
    account_of,
    attempt,
    deployed_secrets,
    run,
    serve,
)

_UNITS = Path("/etc/systemd/system")


def belongings(part: Part, purge: bool) -> list[Path]:
    paths = [_UNITS / part.unit, part.folder, ETC / f"{part.name}.toml", HOMES / part.user]
    command = Path("/usr/local/bin", part.user)
    paths += [command] * (command.is_symlink() and os.readlink(command).startswith(f"{OPT}/"))
    if part is AGENT:
        paths.append(part.state_dir)
    else:
        paths += [ETC / "policy.toml", ROSTER, *deployed_secrets(), *[part.state_dir, BACKUPS] * purge]
    return [path for path in paths if os.path.lexists(path)]


def delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    elif path.is_mount():
        for inner in path.iterdir():
            delete(inner)
    else:
        shutil.rmtree(path)


def remove(module: AnsibleModule, parts: list[str], purge: bool) -> dict[str, Any]:
    removed = []
    for part in (PARTS[name] for name in parts):
        paths, account = belongings(part, purge), account_of(part)
        keeps_files = part is CONTROLLER and not purge and part.state_dir.exists()
        ours = bool(account and account.pw_dir == str(HOMES / part.user) and not keeps_files)
        removed += [*map(str, paths), *[f"the account {part.user}"] * ours]
        if module.check_mode:
            continue
        if had_unit := (_UNITS / part.unit).exists():
            run("systemctl", "disable", "--now", "--no-reload", part.unit)
        for path in paths:
            delete(path)
        if had_unit:
            run("systemctl", "daemon-reload")
            attempt("systemctl", "reset-failed", part.unit)
        if ours:
            run("userdel", part.user)
    for folder in () if module.check_mode else (HOMES, SECRETS, ETC, OPT):
        with suppress(OSError):  # the other part, or the site, has files there
            folder.rmdir()
    return {"changed": bool(removed), "removed": removed}


if __name__ == "__main__":
    serve(
        remove,
        parts={"type": "list", "elements": "str", "choices": list(PARTS), "required": True},
        purge={"type": "bool", "default": False},
    )
