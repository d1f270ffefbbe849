"""The playbooks, run as an administrator runs them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import BIN, environment
from tests.support.waiting import wait_for

SOURCE = Path(__file__).parents[2]
CONTROLLER, AGENT = "htmedic-controller", "htmedic-agent"
INTERVAL_S = 1
_GET = r"""
import socket, sys
token = open("/var/lib/htmedic/console.token").read().strip()
port = int(open("/var/lib/htmedic/console.json").read().split("127.0.0.1:")[1].split('"')[0])
link = socket.create_connection(("127.0.0.1", port), 30)
link.sendall(f"GET /api/v1/{sys.argv[1]} HTTP/1.0\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
head, _, body = link.makefile("rb").read().decode().partition("\r\n\r\n")
print(body if head.split()[1] == "200" else "")
"""


class Play:
    def __init__(self, done):
        self.output, self.status = done.stdout + done.stderr, done.returncode
        recap = re.findall(r"(?m)^(\w+) +: ok=\d+ +changed=(\d+) +unreachable=(\d+) +failed=(\d+)", done.stdout)
        self.changed = {host for host, changed, _, _ in recap if int(changed)}
        self.failed = {host for host, _, unreachable, failed in recap if int(unreachable) + int(failed)}

    def says(self, text):
        """However the output is wrapped."""
        return text in " ".join(self.output.split())


class Fleet:
    def __init__(self, hosts):
        self.hosts = hosts
        self.folder = hosts.state
        self.variables = {
            "ansible_user": "root",
            "ansible_ssh_executable": str(hosts.ssh_program()),
            "ansible_ssh_transfer_method": "piped",
            "ansible_ssh_private_key_file": str(self.folder / "id"),
            "ansible_ssh_common_args": f"-o UserKnownHostsFile={self.folder}/known -o StrictHostKeyChecking=accept-new",
            "ansible_python_interpreter": "/usr/bin/python3",
            "htmedic_cache": str(self.folder / "cache"),
            "htmedic_agent_settings": {"interval": INTERVAL_S},
        }
        self.groups = {
            "htmedic_controller": [hosts.medic],
            "htmedic_access_points": [hosts.ap],
            "htmedic_execute_nodes": [hosts.open, hosts.strict],
        }

    def play(self, playbook, *words, groups=None, fails=False, **variables):
        inventory = {
            group: {"hosts": {host.name: {"ansible_host": host.address} for host in hosts}}
            for group, hosts in (self.groups | (groups or {})).items()
        }
        file = self.folder / "inventory.json"
        file.write_text(json.dumps(inventory | {"all": {"vars": self.variables | variables}}))
        done = subprocess.run(
            [BIN / "ansible-playbook", "--inventory", file, playbook, *words],
            cwd=SOURCE / "ansible",
            env=environment(
                {"LC_ALL": "C.UTF-8", "ANSIBLE_HOME": str(self.folder / "ansible"), "ANSIBLE_NOCOLOR": "1"}
            ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        play = Play(done)
        print(play.output[-12000:])
        assert bool(play.status) == fails
        return play

    def ask(self, words):
        return json.loads(self.hosts.medic.run(f"runuser -u htmedic -- htmedic {words} --json"))

    def get(self, path):
        """From the API, which is cheap enough to poll. Empty while it has no answer."""
        return json.loads(self.hosts.medic.run(f"python3 -IS - {path}", _GET, check=False) or "{}")

    def nodes(self):
        return {node["name"]: node for node in wait_for(lambda: self.get("nodes"), "the API")["nodes"]}

    def wait_to_hear(self, hosts, since):
        def heard():
            nodes = self.nodes()
            return all((nodes[host.machine]["seen"] or 0) > since for host in hosts)

        wait_for(heard, self.nodes)

    def pids(self):
        return {
            host.name: host.unit(CONTROLLER if host.name == "medic" else AGENT, "MainPID") for host in self.hosts.all
        }

    def releases(self):
        return {host.name: host.run("readlink /opt/htmedic/*/current") for host in self.hosts.all}

    def checkout(self, name, edits):
        """A copy of the source, with text added to the end of files."""
        folder = self.folder / name
        for each in ("protocol", "agent", "controller"):
            shutil.copytree(SOURCE / each, folder / each, ignore=shutil.ignore_patterns("__pycache__"))
        for each in ("pyproject.toml", "constraints.txt", "README.md", "LICENSE"):
            shutil.copy(SOURCE / each, folder)
        for path, text in edits.items():
            with open(folder / path, "a") as file:
                file.write(text)
        return str(folder)
