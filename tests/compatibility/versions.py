"""A released htmedic, taken from git's history, and this one. Both run with this environment's libraries."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.needs import unavailable
from tests.support.programs import Medic, Service, environment, run

RELEASE = "f366da0"
PROJECT = Path(__file__).parents[2]
SCRIPTS = Path(__file__).parent / "scripts"


class Version:
    def __init__(self, root):
        self.root = root
        self.env = {"PYTHONPATH": ":".join(str(root / part) for part in ("protocol", "agent", "controller", ""))}

    def run(self, *words, env=None, **options):
        return run(*words, env=self.env | (env or {}), **options)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def medic(self, folder, *words):
        return Medic(folder, *words, env=self.env)

    def service(self, script, *arguments, log):
        return Service([sys.executable, "-P", SCRIPTS / script, *arguments], log, self.env)

    def script(self, name, *arguments):
        """What the script prints, as JSON."""
        command = [sys.executable, "-P", SCRIPTS / name, *map(str, arguments)]
        done = subprocess.run(command, env=environment(self.env), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


PRESENT = Version(PROJECT)


def unpack_release(folder):
    archive = subprocess.run(["git", "-C", PROJECT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        unavailable(f"needs a clone that has commit {RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Version(folder)


def lost(then, now, values=True, path=""):
    """Where `now` lacks something that `then` has. Objects may have gained keys. Without `values`, only keys count."""
    if isinstance(then, dict) and isinstance(now, dict):
        found = [f"{path}/{key} is missing" for key in then if key not in now]
        for key in then.keys() & now.keys():
            found += lost(then[key], now[key], values, f"{path}/{key}")
        return found
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [each for index, pair in pairs for each in lost(*pair, values, f"{path}/{index}")]
    if then == now or not (values or isinstance(then, dict | list)):
        return []
    return [f"{path} was {then!r} and is {now!r}"]
