"""Where things are on a host, and the few operations that all of the modules need."""

from __future__ import annotations

import grp
import json
import os
import pwd
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ansible.module_utils.basic import AnsibleModule

OPT, ETC, BACKUPS = Path("/opt/htmedic"), Path("/etc/htmedic"), Path("/var/backups/htmedic")
HOMES = ETC / "home"  # root's, so that a service cannot redirect what root writes there
ROSTER = ETC / "nodes.json"  # on the controller: HTCondor's name for each host of the inventory
CERTIFICATES = ETC / "tls"  # on the controller: a folder for each name that a certificate was made for
CLIENT_SETTINGS = ETC / "client.toml"  # on an access point
SECRETS = ETC / "secrets"  # on the controller: the files of htmedic_controller_secrets
SECRET_NAMES = SECRETS / ".deployed"
HEADER = "# Written by htmedic's playbooks, which overwrite it.\n"
COMPLETE = ".complete"  # in a release, once it is installed and has been tried
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Failure(Exception):
    """Says what happened and what to do."""


class Part(NamedTuple):
    name: str
    user: str  # for a service, also the name of its state folder

    @property
    def command(self) -> str:
        return "htmedic-agent" if self.name == "agent" else "htmedic"

    @property
    def unit(self) -> str:
        return f"htmedic-{self.name}.service"

    @property
    def folder(self) -> Path:
        return OPT / self.name

    @property
    def state_dir(self) -> Path:
        return Path("/var/lib", self.user)

    @property
    def tokens(self) -> Path:
        return HOMES / self.user / ".condor" / "tokens.d"

    @property
    def condor_config(self) -> Path:
        """HTCondor reads it for this user alone, so it holds for the service and for commands run by hand."""
        return self.tokens.with_name("user_config")

    @property
    def restart_note(self) -> Path:
        """Exists from a change until the restart that it needs, so that a play which is cut short loses none."""
        return self.folder / "restart-needed"

    def current(self) -> str | None:
        link = self.folder / "current"
        return os.readlink(link) if (link / COMPLETE).exists() else None

    def releases(self) -> list[str]:
        return sorted({path.parent.resolve().name for path in self.folder.glob(f"*/{COMPLETE}")})

    def program(self, name: str | None = None) -> Path | None:
        """Of the current release or, before the first start, of the one that is ready."""
        release = self.current() or next(iter(self.releases()), None)
        return self.folder / release / "bin" / (name or self.command) if release else None


def token_of(machine: str) -> Path:
    """A client shows the first token that fits, so these sort before the site's own."""
    return CONTROLLER.tokens / f"10-{machine}"


CONTROLLER, AGENT = Part("controller", "htmedic"), Part("agent", "htmedic-agent")
PARTS = {part.name: part for part in (CONTROLLER, AGENT)}
CLIENT = Part("client", "nobody")  # researchers' command on an access point: releases, but no service or state


def attempt(
    *command: object, user: Part | None = None, stdin: str = "", timeout_s: float = 600
) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PATH": f"{os.environ.get('PATH', '')}:{_PATH}".lstrip(":")}
    identity: dict[str, Any] = {}
    if user:
        account = pwd.getpwnam(user.user)
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        environment = {name: os.environ[name] for name in ("CONDOR_CONFIG",) if name in os.environ}
        environment |= {"PATH": _PATH, "HOME": account.pw_dir}
    words = [str(word) for word in command]
    try:
        return subprocess.run(
            words, input=stdin, capture_output=True, encoding="utf-8", errors="replace", cwd="/", env=environment,
            timeout=timeout_s, **identity,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, 124, "", f"{words[0]} took more than {timeout_s} s")
    except OSError as error:
        return subprocess.CompletedProcess(words, 127, "", f"cannot run {words[0]}: {error.strerror}")


def run(*command: object, **options: Any) -> str:
    done = attempt(*command, **options)
    if done.returncode:
        raise Failure((done.stderr or done.stdout).strip()[-3000:] or f"{command[0]} exited with {done.returncode}")
    return done.stdout.strip()


def ask_controller(*words: object) -> Any:
    if not (program := CONTROLLER.program()):
        raise Failure("the controller is not installed; run deploy.yml with the controller among its hosts")
    return json.loads(run(program, *words, "--state-dir", CONTROLLER.state_dir, "--json", user=CONTROLLER))


def condor_setting(name: str, daemon: str | None = None) -> str:
    done = attempt("condor_config_val", *(["-subsystem", daemon] if daemon else []), name)
    if done.returncode and not done.stderr.startswith("Not defined"):
        raise Failure(f"HTCondor must be installed and configured on this host first: {done.stderr.strip()}")
    return done.stdout.strip()


def is_active(unit: str) -> bool:
    return not attempt("systemctl", "is-active", "--quiet", unit).returncode


def account_of(part: Part) -> pwd.struct_passwd | None:
    with suppress(KeyError):
        return pwd.getpwnam(part.user)
    return None


def ensure_account(part: Part) -> None:
    if not account_of(part):
        shell = next(path for path in ("/usr/sbin/nologin", "/bin/false") if os.path.exists(path))
        run("useradd", "--system", "-U", "-M", "--home-dir", HOMES / part.user, "--shell", shell, part.user)


def ensure_folder(path: Path, mode: int = 0o755, owner: Part | None = None) -> None:
    if not path.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(mode=mode)
    if owner and (account := pwd.getpwnam(owner.user)).pw_uid != path.stat().st_uid:
        run("chown", "-RH", f"{account.pw_uid}:{account.pw_gid}", path)  # kept from an account that has gone


def read_text(path: Path) -> str | None:
    with suppress(FileNotFoundError):
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path) or "{}"))
    except (ValueError, TypeError) as error:
        raise Failure(f"{path} is damaged ({error}); delete it, and run deploy.yml for all hosts") from None


def made_certificates() -> list[Path]:
    """Their folders. A site may keep its own beside them."""
    made = [path for path in CERTIFICATES.glob("*/openssl.cnf") if path.read_bytes().startswith(HEADER.encode())]
    return sorted(path.parent for path in made)


def deployed_secrets() -> list[Path]:
    """With their list. A site may keep its own beside them."""
    return [*(SECRETS / name for name in (read_text(SECRET_NAMES) or "").split()), SECRET_NAMES]


def write_file(path: Path, content: str, mode: int = 0o644, owner: str = "root", group: str = "root") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # HTCondor skips names that start with a dot.
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.write(content)
            file.flush()
            os.fchown(descriptor, pwd.getpwnam(owner).pw_uid, grp.getgrnam(group).gr_gid)
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    relabel(path)


def write_link(path: Path, target: str) -> None:
    (new := path.with_name(f".{path.name}.new")).unlink(missing_ok=True)
    new.symlink_to(target)
    new.replace(path)


def write_json(path: Path, value: object, mode: int = 0o644) -> None:
    write_file(path, json.dumps(value, indent=1, sort_keys=True) + "\n", mode)


def relabel(path: Path) -> None:
    """A file takes its folder's SELinux label, which is not always the one that the policy gives its name."""
    if os.path.exists("/sys/fs/selinux/enforce"):
        attempt("restorecon", "-R", path)


def split_list(value: str) -> Sequence[str]:
    return value.replace(",", " ").split()


def serve(work: Callable[..., dict[str, Any]], **argument_spec: dict[str, Any]) -> None:
    """Calls `work(module, **parameters)`. It honours check mode, and returns the task's result."""
    module = AnsibleModule(argument_spec, supports_check_mode=True)
    os.umask(0o022)
    try:
        result = work(module, **module.params)
    except (Failure, OSError) as error:
        module.fail_json(msg=str(error), exception=None)
    module.exit_json(**result)
