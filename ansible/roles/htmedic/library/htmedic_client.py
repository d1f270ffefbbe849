#!/usr/bin/python
"""On an access point: gives every user the command, and points it at the controller. With no `url`, takes both away."""

from __future__ import annotations

import json
import os
import shutil
import ssl
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    CLIENT,
    CLIENT_SETTINGS,
    COMPLETE,
    HEADER,
    Failure,
    read_text,
    serve,
    write_file,
    write_link,
)
from ansible.module_utils.htmedic_release import unpack_release

_AUTHORITY = CLIENT_SETTINGS.with_name("client-ca.pem")  # not in the system's store, so nothing else trusts it
_COMMAND, _CURRENT = Path("/usr/local/bin", CLIENT.command), CLIENT.folder / "current"
_PROGRAM = str(_CURRENT / "bin" / CLIENT.command)


def target_of(link: Path) -> str | None:
    return os.readlink(link) if link.is_symlink() else None


def install_command(module: AnsibleModule, release: str, python: str) -> bool:
    if os.path.lexists(_COMMAND) and not (target_of(_COMMAND) or "").startswith(f"{CLIENT.folder.parent}/"):
        raise Failure(f"{_COMMAND} was not installed by the playbooks; take it away, and deploy again")
    new = not (CLIENT.folder / release / COMPLETE).exists()
    links = {path: to for path, to in ((_CURRENT, release), (_COMMAND, _PROGRAM)) if target_of(path) != to}
    if not module.check_mode:
        if new:
            unpack_release(CLIENT, CLIENT.folder / release, python)
        for path, to in links.items():
            write_link(path, to)
    return new or bool(links)


def remove_command(module: AnsibleModule) -> bool:
    linked, installed = target_of(_COMMAND) == _PROGRAM, CLIENT.folder.exists()
    if linked and not module.check_mode:
        _COMMAND.unlink()
    if installed and not module.check_mode:
        shutil.rmtree(CLIENT.folder)
    return linked or installed


def settings_text(url: str, authority: str) -> str:
    text = f"{HEADER}url = {json.dumps(url)}\n"
    return text + (f'ca_file = "{_AUTHORITY}"\n' if authority else "")


def check_path(url: str, authority: str) -> None:
    try:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=authority or None))
        urllib.request.build_opener(tls, urllib.request.ProxyHandler({})).open(f"{url}/healthz", timeout=30).close()
    except urllib.error.HTTPError:
        return  # it was reached and trusted; a proxy may ask for a sign-in first
    except (OSError, ValueError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        untrusted = isinstance(error, (ssl.SSLError, ValueError)) or isinstance(cause, ssl.SSLError)
        remedy = (
            "console_url must have a name that is in the certificate, and htmedic_client_ca_file its authority, as PEM"
            if untrusted
            else "open that port to this host, or set console_url to a name that it can reach"
        )
        raise Failure(f"the command is installed, but this host cannot use {url}: {cause}; {remedy}") from None


def converge(module: AnsibleModule, url: str, authority: str, release: str, python: str) -> dict[str, Any]:
    """`release` is empty on the controller's host, whose command is the controller's own."""
    changed = install_command(module, release, python) if url and release else remove_command(module)
    wanted = {_AUTHORITY: authority or None, CLIENT_SETTINGS: settings_text(url, authority) if url else None}
    if not url and not (read_text(CLIENT_SETTINGS) or HEADER).startswith(HEADER):
        wanted = {}  # the site has set self-service up by hand
    changes = {path: text for path, text in wanted.items() if read_text(path) != text}
    diff = [
        {"before_header": str(path), "after_header": str(path), "before": read_text(path) or "", "after": text or ""}
        for path, text in changes.items()
    ]
    if not module.check_mode:
        for path, text in changes.items():
            path.unlink() if text is None else write_file(path, text)
        if url:
            check_path(url, authority)
    return {"changed": changed or bool(changes), "diff": diff}


if __name__ == "__main__":
    serve(converge, **{name: {"type": "str", "default": ""} for name in ("url", "authority", "release", "python")})
