import os
import subprocess
from pathlib import Path

import pytest

from tests.fleet.fleet import Fleet
from tests.fleet.hosts import ROOT, Hosts, install_image
from tests.support.needs import need_programs, need_root, unavailable
from tests.support.programs import BIN


@pytest.fixture(scope="session")
def hosts():
    need_root("to boot hosts in namespaces")
    need_programs("ip", "ssh", "ssh-keygen", BIN / "ansible-playbook", *["debootstrap"] * (not ROOT.exists()))
    if subprocess.run(["findmnt", "-t", "cgroup2"], capture_output=True).returncode:
        unavailable("needs a cgroup v2 mount, for the hosts' systemd")
    install_image()
    hosts = Hosts(Path(f"/var/tmp/htmedic-fleet-{os.getpid()}"))  # not /tmp, which may not take an overlay
    try:
        hosts.start()
        yield hosts
    finally:
        hosts.destroy()


@pytest.fixture(scope="session")
def fleet(hosts):
    return Fleet(hosts)


def pytest_runtest_makereport(item, call):
    if call.excinfo and "fleet" in item.fixturenames and not call.excinfo.errisinstance(pytest.skip.Exception):
        item.session.shouldstop = "the later steps build on this one"
