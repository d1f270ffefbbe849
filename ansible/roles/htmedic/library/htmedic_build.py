#!/usr/bin/python
"""On the control machine: builds htmedic's wheel, and packs it with the pinned wheels that each kind of host needs.

A release is named by its version and a digest of its source and pins. A platform is `python-architecture-glibc`.
"""

from __future__ import annotations

import fcntl
import hashlib
import re
import shutil
import tarfile
import tempfile
import zipfile
from email import message_from_bytes
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.htmedic import Failure, run, serve
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

_PACKAGES = ("protocol", "agent", "controller")
_OLD_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def release_of(source: Path) -> str:
    version_file = source / "protocol" / "htmedic_protocol" / "__init__.py"
    version = version_file.is_file() and re.search(r'__version__ = "([\w.+]+)"', version_file.read_text())
    if not version:
        raise Failure(f"{source} is not htmedic's source; set htmedic_source to a checkout")
    files = [path for name in _PACKAGES for path in (source / name).rglob("*") if "__pycache__" not in path.parts]
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, [*files, source / "pyproject.toml", source / "constraints.txt"])):
        digest.update(bytes(path.relative_to(source)) + hashlib.sha256(path.read_bytes()).digest())
    return f"{version[1]}-{digest.hexdigest()[:10]}"


def requirements_of(wheel: Path, platform: str, extras: set[str]) -> list[Requirement]:
    """pip judges markers by the machine that it runs on, so they are judged here, by the host's."""
    python, machine, _ = platform.split("-")
    host = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": machine}
    host |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    host |= {"implementation_name": "cpython", "platform_python_implementation": "CPython"}
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        listed = map(Requirement, message_from_bytes(archive.read(name)).get_all("Requires-Dist", []))
    return [
        each
        for each in listed
        if not each.marker or any(each.marker.evaluate(host | {"extra": extra}) for extra in {"", *extras})
    ]


class Builder:
    def __init__(self, source: Path, cache: Path, python: str, pip: str) -> None:
        self._source, self._cache = source, cache
        self._pip = (python, "-m", "pip", "--disable-pip-version-check", "--quiet")
        lines = (source / "constraints.txt").read_text()
        self._pins = {canonicalize_name(name): pin for name, pin in re.findall(r"(?m)^([\w.-]+)==([\w.+!]+)", lines)}
        self._pins.setdefault(canonicalize_name("pip"), pip)

    def own_wheel(self, folder: Path) -> Path:
        if not any(folder.glob("*.whl")):
            run(*self._pip, "wheel", "--no-deps", "--wheel-dir", folder, self._source)
        return next(folder.glob("*.whl"))

    def dependencies(self, wanted: list[Requirement], platform: str) -> list[Path]:
        found: dict[str, Path] = {}
        followed: set[tuple[str, frozenset[str]]] = set()
        while wanted:
            found |= self._download({canonicalize_name(each.name) for each in wanted}, platform)
            new = {(canonicalize_name(each.name), frozenset(each.extras)) for each in wanted} - followed
            followed |= new
            wanted = [each for name, extras in new for each in requirements_of(found[name], platform, set(extras))]
        return sorted(found.values())

    def _download(self, names: set[Any], platform: str) -> dict[str, Path]:
        if unpinned := sorted(names - set(self._pins)):
            raise Failure(f"hosts of {platform} need {', '.join(unpinned)}; pin that in constraints.txt")
        folder = self._cache / "wheels" / platform
        folder.mkdir(parents=True, exist_ok=True)
        if missing := names - set(self._cached(folder)):
            python, machine, glibc = platform.split("-")
            minors = range(int(glibc.split(".")[1]), 4, -1)
            tags = [tag for minor in minors for tag in (f"manylinux_2_{minor}", _OLD_TAGS.get(minor)) if tag]
            with tempfile.TemporaryDirectory(dir=self._cache) as scratch:
                run(
                    *self._pip, "download", "--no-deps", "--only-binary=:all:", "--dest", scratch,
                    "--implementation=cp", f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags),
                    *(f"{name}=={self._pins[name]}" for name in sorted(missing)), timeout_s=3600,
                )  # fmt: skip
                for wheel in Path(scratch).iterdir():
                    wheel.rename(folder / wheel.name)
        cached = self._cached(folder)
        return {name: cached[name] for name in names}

    def _cached(self, folder: Path) -> dict[str, Path]:
        named = ((parse_wheel_filename(path.name), path) for path in folder.glob("*.whl"))
        return {name: path for (name, version, *_), path in named if str(version) == self._pins.get(name)}


def build(
    module: AnsibleModule,
    source: str,
    cache: str,
    python: str,
    pip: str,
    agent_requirements: list[str],
    platforms: dict[str, list[str]],
) -> dict[str, Any]:
    """`platforms` is by part. The result's `folder` holds `<part>-<platform>.tar` for each."""
    source_dir, cache_dir = Path(source).absolute(), Path(cache).absolute()
    release = release_of(source_dir)
    folder = cache_dir / "releases" / release
    result = {"changed": False, "release": release, "folder": str(folder)}  # a cache is no change to the fleet
    if module.check_mode:
        return result
    folder.mkdir(parents=True, exist_ok=True)
    builder = Builder(source_dir, cache_dir, python, pip)
    with open(cache_dir / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for part, platform in {(part, platform) for part, some in platforms.items() for platform in some}:
            if (bundle := folder / f"{part}-{platform}.tar").exists():
                continue
            wheel = builder.own_wheel(folder)
            wanted = requirements_of(wheel, platform, {"remote-write"})
            wanted = [each for each in wanted if part == "controller" or each.name in agent_requirements]
            with tarfile.open(partial := bundle.with_suffix(".partial"), "w") as archive:
                for path in (wheel, *builder.dependencies([*wanted, Requirement("pip")], platform)):
                    archive.add(path, path.name)
            partial.rename(bundle)
        folder.touch()
        for old in sorted(folder.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-3]:
            shutil.rmtree(old)
    return result


if __name__ == "__main__":
    serve(
        build,
        source={"type": "path", "required": True},
        cache={"type": "path", "required": True},
        python={"type": "path", "required": True},
        pip={"type": "str", "required": True},
        agent_requirements={"type": "list", "elements": "str", "required": True},
        platforms={"type": "dict", "required": True},
    )
