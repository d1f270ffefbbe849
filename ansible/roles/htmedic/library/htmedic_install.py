#!/usr/bin/python
"""Gives a part its account, its folders, a release beside the current one, and its key. Starts nothing."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    AGENT,
    COMPLETE,
    HOMES,
    PARTS,
    Failure,
    Part,
    account_of,
    ensure_account,
    ensure_folder,
    read_text,
    run,
    serve,
    write_file,
)
from ansible.module_utils.htmedic_release import unpack_release

# Under the packaged settings a client must authenticate even to a daemon that lets anyone read.
_ANONYMOUS_READS = "".join(f"SEC_CLIENT_{what} = OPTIONAL\n" for what in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY"))
_KEY_FILES = {"controller": "keys/controller.key", "agent": "node.key"}
_KEY_COMMANDS = {"controller": ("keys", "create"), "agent": ("key",)}


def client_config(part: Part, anonymous_reads: bool) -> str:
    """FS authentication cannot work from a unit's private /tmp."""
    methods = "IDTOKENS, ANONYMOUS\n" + _ANONYMOUS_READS if anonymous_reads else "IDTOKENS\n"
    return f"SEC_TOKEN_DIRECTORY = {part.tokens}\nSEC_CLIENT_AUTHENTICATION_METHODS = {methods}"


def install(
    module: AnsibleModule, part: str, release: str, python: str, new_key: bool, anonymous_reads: bool
) -> dict[str, Any]:
    which = PARTS[part]
    account, home, config = account_of(which), HOMES / which.user, client_config(which, anonymous_reads)
    if account and account.pw_dir != str(home):
        raise Failure(
            f"the account {which.user} has another home, {account.pw_dir}; run usermod --home {home} {which.user}"
        )
    folder, key_file = which.folder / release, which.state_dir / _KEY_FILES[part]
    new_release, new_key = not (folder / COMPLETE).exists(), new_key or not key_file.exists()
    missing = not account or not which.tokens.is_dir() or read_text(which.condor_config) != config
    result: dict[str, Any] = {"changed": new_release or new_key or missing, "release": release, "public_key": None}
    if module.check_mode and result["changed"]:
        return result
    if not module.check_mode:
        ensure_account(which)
        ensure_folder(which.folder)
        ensure_folder(which.tokens)
        ensure_folder(which.state_dir, 0o700, owner=which)
    if missing:
        write_file(which.condor_config, config)
        which.restart_note.touch()
        if anonymous_reads and which is not AGENT:
            module.warn(
                "the controller will read from HTCondor without authentication or encryption where a daemon allows that;"
                " to stop it, put a READ token for the collector in htmedic_controller_tokens"
            )
    if new_release:
        unpack_release(which, folder, python)
    if new_key:
        which.restart_note.touch()
        run("rm", "-f", key_file, user=which)  # a running service keeps the old one until it restarts
    if new_key or which is AGENT:
        command = (folder / "bin" / which.user, *_KEY_COMMANDS[part], "--state-dir", which.state_dir)
        result["public_key"] = run(*command, *(["--config", "/dev/null"] if which is AGENT else []), user=which)
    return result


if __name__ == "__main__":
    serve(
        install,
        part={"choices": list(PARTS), "required": True},
        release={"type": "str", "required": True},
        python={"type": "str", "required": True},
        new_key={"type": "bool", "default": False},
        anonymous_reads={"type": "bool", "required": True},
    )
