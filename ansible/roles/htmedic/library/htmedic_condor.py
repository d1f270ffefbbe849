#!/usr/bin/python
"""Extends a host's HTCondor configuration with one drop-in, and makes the tokens that htmedic shows to its daemons.

A daemon accepts only tokens signed with a key that it holds. So each host gets a signing key of its own: the pool's key
is not needed, and deleting this one revokes every token of htmedic's and nobody else's.
"""

from __future__ import annotations

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    AGENT,
    CONTROLLER,
    ETC,
    Failure,
    account_of,
    attempt,
    condor_setting,
    ensure_account,
    is_active,
    read_json,
    read_text,
    run,
    serve,
    split_list,
    write_file,
    write_json,
)

_RECORD = ETC / "condor.json"  # what was made, so that it can be taken away whatever has changed since
_FOR_CONTROLLER = ETC / "controller.token"  # on an access point, to be fetched
_RECONFIG_S = 30
_ISSUER_KEY = "SEC_TOKEN_ISSUER_KEY"
_HEADER = "# Written by htmedic's playbooks, which overwrite it. It only adds to the site's own settings.\n"
_EVENT_LOG = {
    "EVENT_LOG": "$(LOG)/EventLog",
    "EVENT_LOG_FORMAT_OPTIONS": "ISO_DATE UTC SUB_SECOND",
    "EVENT_LOG_MAX_SIZE": 100_000_000,
    "EVENT_LOG_MAX_ROTATIONS": 4,
}


def source_of(name: str, daemon: str) -> str:
    """The file and line that set it; empty if none does."""
    found = re.search(r"# at: (/.*)", attempt("condor_config_val", "-subsystem", daemon, "-verbose", name).stdout)
    return found[1] if found else ""


def event_log_lines(drop_in: Path) -> str:
    """None where the site has a log. The test in the file gives way to one that it adds later."""
    free = [name for name in _EVENT_LOG if source_of(name, "SCHEDD").partition(",")[0] in ("", str(drop_in))]
    if "EVENT_LOG" not in free and condor_setting("EVENT_LOG", "SCHEDD"):
        return ""
    lines = "".join(f"  {name} = {value}\n" for name, value in _EVENT_LOG.items() if name in ("EVENT_LOG", *free))
    return f"if ! defined EVENT_LOG\n{lines}endif\n"


def security(daemon: str, level: str, what: str) -> str:
    return (condor_setting(f"SEC_{level}_{what}", daemon) or condor_setting(f"SEC_DEFAULT_{what}", daemon)).upper()


def name_in_effect(daemon: str, name: str) -> str:
    """A site may have set it for this daemon alone, and then the plain name is not read."""
    specific = [f"{name}_{daemon}"] * name.startswith("ALLOW_") + [f"{daemon}.{name}"]
    for candidate in specific:
        shown = attempt("condor_config_val", "-verbose", candidate).stdout
        if shown.upper().startswith(f"{candidate} =") and "<Default>" not in shown:
            return candidate
    return name


def asks_who_reads(daemon: str) -> bool:
    allowed = split_list(condor_setting(name_in_effect(daemon, "ALLOW_READ"), daemon))
    only_users = all("@" in entry and not entry.startswith("*@*") for entry in allowed)
    return only_users or any(
        security(daemon, "READ", what) == "REQUIRED" for what in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")
    )


def plan(daemons: list[str], read_only: bool, agent_token: str) -> tuple[dict[str, Any], list[tuple[str, str, str]]]:
    """The claims of each token by its user, and the entries to add to lists, as (daemon, list, entry)."""
    domain, tokens, additions = condor_setting("UID_DOMAIN"), {}, []
    rights = {"COLLECTOR": ["READ"], "SCHEDD": ["READ"] if read_only else ["READ", "WRITE"]}  # one token, with the last
    grants = [(CONTROLLER.user, daemon, levels) for daemon, levels in rights.items() if daemon in daemons]
    for daemon in sorted(set(daemons) - {"COLLECTOR"}):
        if agent_token == "always" or (agent_token == "auto" and asks_who_reads(daemon)):
            grants.append((AGENT.user, daemon, ["READ"]))
    for user, daemon, levels in grants:
        methods = security(daemon, levels[-1], "AUTHENTICATION_METHODS")
        if methods and not re.search(r"\b(ID)?TOKENS?\b", methods):
            raise Failure(
                f"the {daemon.lower()} accepts only {methods} for {levels[-1]}, and htmedic uses tokens; add IDTOKENS to"
                f" SEC_{levels[-1]}_AUTHENTICATION_METHODS, or set htmedic_condor_manage to false and grant access yourself"
            )
        identity = f"{user}@{domain}"
        tokens[user] = {"identity": identity, "levels": levels, "issuer": condor_setting("TRUST_DOMAIN")}
        used_here = (AGENT if user == AGENT.user else CONTROLLER).tokens / "00-local"
        tokens[user]["file"] = str(_FOR_CONTROLLER if (user, daemon) == (CONTROLLER.user, "SCHEDD") else used_here)
        additions += [(daemon, name_in_effect(daemon, f"ALLOW_{level}"), identity) for level in levels]
        if "WRITE" in levels:
            additions.append((daemon, name_in_effect(daemon, "QUEUE_SUPER_USERS"), user))
    return tokens, additions


def lacks_issuer_key(drop_in: Path) -> bool:
    """condor_token_fetch needs one, and many sites keep the pool's on the central manager alone."""
    if source_of(_ISSUER_KEY, "SCHEDD").partition(",")[0] not in ("", str(drop_in)):
        return False  # the site has chosen one
    pool_key = condor_setting("SEC_TOKEN_POOL_SIGNING_KEY_FILE", "SCHEDD")
    return not Path(pool_key or f"{condor_setting('SEC_PASSWORD_DIRECTORY')}/POOL").exists()


def drop_in_folder() -> Path:
    folders = [Path(name) for name in split_list(condor_setting("LOCAL_CONFIG_DIR")) if Path(name).is_dir()]
    if not folders:
        raise Failure("HTCondor reads no config.d here; set LOCAL_CONFIG_DIR, or set htmedic_condor_manage to false")
    return folders[-1]


def check_in_effect(additions: list[tuple[str, str, str]], drop_in: Path) -> None:
    for daemon, name, entry in additions:
        if entry not in split_list(condor_setting(name, daemon)):
            raise Failure(
                f"{name} is set again after {drop_in}, at {source_of(name, daemon) or 'an unknown place'};"
                f" write it there as {name} = $({name}) ..., or add {entry} to it"
            )


def reconfigure(module: AnsibleModule) -> None:
    """Never a restart. A reload needs no ADMINISTRATOR right, which root does not have in every pool."""
    if is_active("condor.service"):
        run("systemctl", "reload", "condor.service")
    elif attempt("condor_reconfig", timeout_s=60).returncode:
        module.warn("HTCondor is not running here, or refused condor_reconfig; the change applies when it next starts")


def await_reconfig(additions: list[tuple[str, str, str]]) -> None:
    """A daemon keeps its list of signing keys, also past a reconfig, until it is asked at another level of access."""
    give_up = time.monotonic() + _RECONFIG_S
    for daemon, (name, entry) in {daemon.lower(): rest for daemon, *rest in additions}.items():
        while time.monotonic() < give_up:
            asked = attempt("condor_config_val", f"-{daemon}", name, timeout_s=_RECONFIG_S)
            if asked.returncode or entry in split_list(asked.stdout):  # one that is down reads it all when it starts
                break
            time.sleep(0.2)
        attempt("condor_ping", "-type", daemon, "WRITE", "READ", timeout_s=_RECONFIG_S)


def make_key(key: Path) -> None:
    key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_file(key, secrets.token_hex(48), 0o600)


def make_tokens(key: Path, tokens: dict[str, Any]) -> None:
    make_key(key)
    for user, claims in tokens.items():
        limits = [word for level in claims["levels"] for word in ("-authz", level)]
        token = run("condor_token_create", "-key", key.name, "-identity", claims["identity"], *limits)
        path = Path(claims["file"])
        write_file(path, token + "\n", 0o600, owner="root" if path == _FOR_CONTROLLER else user)
        if path != _FOR_CONTROLLER:  # a client that has once found no token does not look again
            (AGENT if user == AGENT.user else CONTROLLER).restart_note.touch()


def take_away(record: dict[str, Any], keep: list[str]) -> None:
    for name in record.get("files", []):
        if name not in keep:
            Path(name).unlink(missing_ok=True)
    if record.get("made_folder"):
        with suppress(OSError):
            Path(record["made_folder"]).rmdir()


def configure(
    module: AnsibleModule,
    daemons: list[str],
    read_only: bool,
    agent_token: str,
    drop_in: str,
    renew: bool,
    self_service: bool,
) -> dict[str, Any]:
    """With no daemons, it takes everything away."""
    record = read_json(_RECORD)
    tokens, additions = plan(daemons, read_only, agent_token) if daemons else ({}, [])
    if not tokens:
        if record and not module.check_mode:
            take_away(record, keep=[])
            reconfigure(module)
            _RECORD.unlink()
        return {"changed": bool(record), "token_file": None}

    path = drop_in_folder() / drop_in
    lines = dict.fromkeys(f"{name} = $({name}) {entry}\n" for _, name, entry in additions)
    text, old_text = _HEADER + "".join(lines) + (event_log_lines(path) if "SCHEDD" in daemons else ""), read_text(path)
    key = Path(condor_setting("SEC_PASSWORD_DIRECTORY"), f"htmedic-{condor_setting('FULL_HOSTNAME').lower()}")
    secret_files = [key, *(Path(claims["file"]) for claims in tokens.values())]
    files = [str(each) for each in (path, *secret_files)]
    users_key, new_users_key = key.with_name(f"{key.name}-users"), False
    if self_service and "SCHEDD" in daemons and lacks_issuer_key(path):
        text += f"SCHEDD.{_ISSUER_KEY} = {users_key.name}\n"
        additions.append(("SCHEDD", _ISSUER_KEY, users_key.name))
        files.append(str(users_key))
        new_users_key = renew or not users_key.exists()
    renew = renew or record.get("tokens") != tokens or not all(each.exists() for each in secret_files)
    # A schedd takes jobs only from a user that its host knows, and the user record needs one job.
    add_account = "SCHEDD" in daemons and not read_only and not account_of(CONTROLLER)
    changed = renew or new_users_key or add_account or text != old_text or record.get("files") != files
    result = {"changed": changed, "token_file": str(_FOR_CONTROLLER) if "SCHEDD" in daemons else None}
    if text != old_text:
        result["diff"] = {
            "before_header": str(path),
            "after_header": str(path),
            "before": old_text or "",
            "after": text,
        }
    if changed and not module.check_mode:
        take_away(record, keep=files)
        record = {"files": files, "made_folder": record.get("made_folder") if key.parent.exists() else str(key.parent)}
        write_json(_RECORD, record)  # without the tokens, so that a run which is cut short is done again
        if add_account:
            ensure_account(CONTROLLER)
        if renew:
            make_tokens(key, tokens)
        if new_users_key:
            make_key(users_key)
        write_file(path, text)
        try:
            check_in_effect(additions, path)
        except Failure:
            path.unlink() if old_text is None else write_file(path, old_text)
            raise
        reconfigure(module)
        await_reconfig(additions)
        write_json(_RECORD, record | {"tokens": tokens})
    elif not changed:
        check_in_effect(additions, path)
    return result


if __name__ == "__main__":
    serve(
        configure,
        daemons={"type": "list", "elements": "str", "required": True},
        read_only={"type": "bool", "default": False},
        agent_token={"choices": ["auto", "always", "never"], "default": "auto", "no_log": False},
        drop_in={"type": "str", "default": ""},
        renew={"type": "bool", "default": False},
        self_service={"type": "bool", "default": False},
    )
