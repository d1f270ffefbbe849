"""Four hosts with systemd, sshd and one HTCondor pool across them, which knows nothing of htmedic."""

import fcntl
import os
import subprocess

from tests.support.real_pool import ROOT, SCRIPT
from tests.support.waiting import wait_for

HOST_SCRIPT = SCRIPT.with_name("host.sh")

# With the packaged security settings, and the pool's signing key on the central manager alone.
POOL_CONFIG = """
CONDOR_HOST = node1.pool.test
NETWORK_INTERFACE = 10.77.0.*
NETWORK_HOSTNAME = {machine}
UID_DOMAIN = pool.test
TRUST_UID_DOMAIN = true
TRUST_DOMAIN = pool.test
MAIL = /bin/true
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 3
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 5
PERIODIC_EXPR_INTERVAL = 2
NUM_CPUS = 4
"""
SITES_OWN = (
    "QUEUE_SUPER_USERS = root condor bob\nSCHEDD.ALLOW_WRITE = alice@* carol@* condor@*\nEVENT_LOG_MAX_ROTATIONS = 7\n"
)
EXECUTE = "DAEMON_LIST = MASTER STARTD\n"
ROLES = {
    "medic": (1, "DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR\n"),
    "ap": (
        2,
        "DAEMON_LIST = MASTER SCHEDD\n" + SITES_OWN,
    ),
    "open": (3, EXECUTE),
    "strict": (5, EXECUTE + "STARTD.SEC_READ_AUTHENTICATION = REQUIRED\nALLOW_READ = condor@* root@*\n"),
}


def _script(state, *words, stdin=None, check=True):
    done = subprocess.run(
        [HOST_SCRIPT, *map(str, words)],
        env=os.environ | {"ROOT": str(ROOT), "STATE": str(state)},
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not (check and done.returncode), f"{words}: {done.stdout[-3000:]} {done.stderr[-3000:]}"
    return done


def install_image():
    ROOT.parent.mkdir(parents=True, exist_ok=True)
    with open(ROOT.parent / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _script("/nonexistent", "install")


class Host:
    """`name` is its name in the inventory, which on purpose is not HTCondor's name for it."""

    def __init__(self, state, number, name):
        self._state, self.number, self.name = state, number, name
        self.machine, self.address = f"node{number}.pool.test", f"10.77.0.{10 + number}"

    def boot(self):
        _script(self._state, "up", self.number)
        self.run("systemctl is-system-running --wait", check=False)

    def power_off(self):
        _script(self._state, "down", self.number)

    def run(self, command, stdin=None, check=True):
        return _script(self._state, "exec", self.number, "sh", "-ec", command, stdin=stdin, check=check).stdout.strip()

    def has(self, path):
        return bool(self.run(f"ls -d {path}", check=False))

    def reaches(self, address, port):
        return bool(self.run(f"timeout 5 bash -c ': </dev/tcp/{address}/{port}' && echo yes", check=False))

    def open_ports(self):
        """In firewalld's default zone: now, and permanently."""
        return [set(self.run(f"firewall-cmd {flag} --list-ports").split()) for flag in ("", "--permanent")]

    def unit(self, name, *properties):
        """The values, or the value, of a unit's properties."""
        shown = dict(line.split("=", 1) for line in self.run(f"systemctl show {name}").splitlines())
        return shown[properties[0]] if len(properties) == 1 else tuple(shown[each] for each in properties)


class Hosts:
    def __init__(self, state):
        self.state = state
        self.all = [Host(state, number, name) for name, (number, _) in ROLES.items()]
        self.medic, self.ap, self.open, self.strict = self.all
        self.agents = self.all[1:]

    def start(self):
        for host in self.all:
            host.boot()
            config = POOL_CONFIG.format(machine=host.machine) + ROLES[host.name][1]
            host.run("cat >/etc/condor/config.d/50-site.conf; install -d -m 700 /etc/condor/tokens.d", config)
        token = self.medic.run(
            "umask 077; mkdir -p /etc/condor/passwords.d; head -c 48 /dev/urandom | base64 >/etc/condor/passwords.d/POOL;"
            "condor_token_create -identity condor@pool.test"
        )
        for host in self.all:
            host.run("umask 077; cat >/etc/condor/tokens.d/daemon; systemctl enable --now condor", token + "\n")
        self.ap.run("useradd --create-home carol; install -d -o alice /home/alice")
        self.wait_for_pool()

    def wait_for_pool(self):
        def kinds():
            return self.medic.run("condor_status -any -af MyType", check=False).split()

        wait_for(lambda: "Scheduler" in (found := kinds()) and found.count("Machine") >= 2, kinds)

    def destroy(self):
        _script(self.state, "destroy")

    def ssh_program(self):
        """ssh, run where it can reach the hosts."""
        program = self.state / "ssh"
        program.write_text(f'#!/bin/sh\nSTATE="{self.state}" exec "{HOST_SCRIPT}" control ssh -F /dev/null "$@"\n')
        program.chmod(0o755)
        return program

    def submit(self, commands, user="alice"):
        """The job's id."""
        commands = {"should_transfer_files": "YES", "transfer_executable": "false", "request_memory": 100} | commands
        description = "".join(f"{name} = {value}\n" for name, value in commands.items()) + "queue\n"
        return self.ap.run(f"cd /home/{user}; runuser -u {user} -- condor_submit -terse -", description).split()[0]

    def job(self, job, *attributes):
        """Their values as text, from the queue or else from history."""
        asked = f"{job} -af {' '.join(attributes)}"
        return (self.ap.run(f"condor_q {asked}") or self.ap.run(f"condor_history {asked}")).split()
