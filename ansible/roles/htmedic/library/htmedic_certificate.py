#!/usr/bin/python
"""On the controller: makes the console's certificate, and a timer that renews it. No key leaves this host.

An authority of its own signs it, so that a renewal needs nothing of access points or browsers. The authority may vouch for
that one name alone, so each name has its own, in a folder of that name.
"""

from __future__ import annotations

import ipaddress
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import (
    CERTIFICATES,
    CONTROLLER,
    HEADER,
    Failure,
    attempt,
    made_certificates,
    read_text,
    run,
    serve,
    write_file,
)

_AUTHORITY_DAYS, _AUTHORITY_LEAST_DAYS = 3650, 730
_LEAST_DAYS = 90  # as in the renewer
_RENEWER = CERTIFICATES / "renew"
_TIMER = "htmedic-certificate.timer"
_UNITS = {
    Path("/etc/systemd/system/htmedic-certificate.service"): f"""\
[Unit]
Description=Renew the certificate of htmedic's console

[Service]
Type=oneshot
ExecStart=/bin/sh {_RENEWER}
NoNewPrivileges=yes
ProtectSystem=strict
ReadWritePaths={CERTIFICATES}
""",
    Path("/etc/systemd/system", _TIMER): """\
[Unit]
Description=Renew the certificate of htmedic's console

[Timer]
OnCalendar=daily

[Install]
WantedBy=timers.target
""",
}
_OPENSSL_CONFIG = """\
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:true, pathlen:0
keyUsage = critical, keyCertSign
extendedKeyUsage = serverAuth
subjectKeyIdentifier = hash
nameConstraints = critical, {constraints}
[console]
basicConstraints = critical, CA:false
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
subjectAltName = {subject}
"""


def name_in(url: str) -> str:
    try:
        name = urlsplit(url.strip()).hostname or ""
    except ValueError:
        name = ""
    if not re.fullmatch(r"[\w:][\w.:-]*", name, re.ASCII):
        raise Failure(f'console_url is "{url}"; write one such as "https://medic.example.org:9632"')
    return name


def openssl_config(name: str) -> str:
    """A kind of name that the constraints leave out is not constrained, so both kinds are in them."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        constraints = f"permitted;DNS:{name}, excluded;IP:0.0.0.0/0.0.0.0, excluded;IP:::/::"
        return _OPENSSL_CONFIG.format(subject=f"DNS:{name}", constraints=constraints)
    constraints = f"permitted;IP:{ipaddress.ip_network(address).with_netmask}, permitted;DNS:invalid"
    return _OPENSSL_CONFIG.format(subject=f"IP:{address}", constraints=constraints)


def lasts(certificate: Path, days: int) -> bool:
    return not attempt("openssl", "x509", "-in", certificate, "-noout", "-checkend", days * 86400).returncode


def make_key(path: Path, owner: str) -> None:
    key = run("openssl", "genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")
    write_file(path, key + "\n", 0o400, owner=owner)


def request(folder: Path, key: str, subject: str, *more: object) -> str:
    common = ("-new", "-sha256", "-config", folder / "openssl.cnf")
    return run("openssl", "req", *common, "-key", folder / key, "-subj", f"/CN={subject}", *more) + "\n"


def make(module: AnsibleModule, name: str, renewer: str, new_key: bool) -> dict[str, Any]:
    if attempt("openssl", "version").returncode:
        raise Failure("making a certificate needs the openssl command; install it, or set console_tls_cert")
    folder = CERTIFICATES / name
    authority, certificate, key = folder / "authority.pem", folder / "console.pem", folder / "console.key"
    if folder not in made_certificates() and any(folder.glob("[!.]*")):
        raise Failure(f"{folder} was not made by the playbooks; move it, or name its files in console_tls_cert")
    wanted = {folder / "openssl.cnf": HEADER + openssl_config(name), _RENEWER: renewer, **_UNITS}
    changes = {path: text for path, text in wanted.items() if read_text(path) != text}
    new_authority = not (folder / "authority.key").exists() or not lasts(authority, _AUTHORITY_LEAST_DAYS)
    new_key = new_key or new_authority or not key.exists() or not (folder / "console.csr").exists()
    due = new_key or not lasts(certificate, _LEAST_DAYS)
    enable = attempt("systemctl", "is-enabled", _TIMER).stdout.strip() != "enabled"
    settings = {"console_tls_cert": str(certificate), "console_tls_key": str(key)}
    result = {"changed": bool(changes) or due or enable, "name": name, "settings": settings}
    if module.check_mode or not result["changed"]:
        return result

    for path, text in changes.items():
        write_file(path, text)
    # What depends on a key is deleted before it, so that a run which is cut short is done again.
    if new_key:
        CONTROLLER.restart_note.touch()
        for path in (*[authority] * new_authority, folder / "console.csr", certificate):
            path.unlink(missing_ok=True)
    if new_authority:
        make_key(folder / "authority.key", "root")
        lifetime = ("-x509", "-days", _AUTHORITY_DAYS, "-extensions", "authority")
        write_file(authority, request(folder, "authority.key", f"htmedic on {name}"[:64], *lifetime))
    if new_key:
        make_key(key, CONTROLLER.user)
        write_file(folder / "console.csr", request(folder, "console.key", "htmedic console"))
    run("sh", _RENEWER, folder)
    if enable or set(changes) & set(_UNITS):
        run("systemctl", "enable", "--now", _TIMER)
    return result


def prune(module: AnsibleModule, keep_only: list[str]) -> dict[str, Any]:
    folders = [path for path in made_certificates() if path.name not in keep_only]
    units = [] if keep_only else [path for path in _UNITS if path.exists()]
    if not module.check_mode:
        if units:
            attempt("systemctl", "disable", "--now", "--no-reload", _TIMER)
            for path in (_RENEWER, *units):
                path.unlink(missing_ok=True)
            run("systemctl", "daemon-reload")
        for folder in folders:
            shutil.rmtree(folder)
        if folders:
            with suppress(OSError):  # another name, or the site, has files there
                CERTIFICATES.rmdir()
    return {"changed": bool(folders or units), "removed": [str(path) for path in (*folders, *units)]}


def change(module: AnsibleModule, url: str, renewer: str, new_key: bool, keep_only: list[str] | None) -> dict[str, Any]:
    return make(module, name_in(url), renewer, new_key) if keep_only is None else prune(module, keep_only)


if __name__ == "__main__":
    serve(
        change,
        url={"type": "str"},
        renewer={"type": "str"},
        new_key={"type": "bool", "default": False},
        keep_only={"type": "list", "elements": "str"},  # names; takes the others away, and makes nothing
    )
