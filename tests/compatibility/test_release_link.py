"""Agents and the controller can be upgraded in any order."""

import pytest

from htmedic_protocol.keys import ensure_key_pair
from tests.compatibility.versions import PRESENT
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

NODE = "node.simulated"


@pytest.fixture
def link(tmp_path):
    """Makes a controller of one version, not yet started, and a function that gives an agent for it."""

    def make(version):
        address = f"127.0.0.1:{free_port()}"
        medic = version.medic(tmp_path, "controller", "--listen", address)
        key = medic.run("keys", "create").stdout.strip()
        (tmp_path / "agent").mkdir()
        medic.run("keys", "enrol", NODE, ensure_key_pair(tmp_path / "agent" / "node.key").public)
        return medic, lambda version, size_mb: version.service(
            "node.py", tmp_path, NODE, address, key, size_mb, log=tmp_path / "agent.log"
        )

    return make


def assert_measured(medic, size_mb):
    def measured(job):
        return job["attempts"] and job["attempts"][0]["processes"] and job["attempts"][0]["peak_memory_mb"]

    attempt = medic.wait_for_job(f"{size_mb}.0", measured)["attempts"][0]
    assert (attempt["peak_memory_mb"], attempt["limit_mb"]) == (size_mb, 1024)
    assert attempt["processes"][-1]["command"] == "./work"
    assert list(wait_for(lambda: medic.get("status")["messages"], "the counts")) == ["accepted"]


@pytest.mark.parametrize("older", ["agent", "controller"])
def test_each_side_of_the_release_works_with_the_other_side_of_this_version(release, link, older):
    medic, agent = link(release if older == "controller" else PRESENT)
    with medic, agent(release if older == "agent" else PRESENT, 300):
        assert_measured(medic, 300)
        attempt = medic.job("300.0")["attempts"][0]
        assert (attempt.get("gpu_ids"), attempt.get("disk_mb")) == (None, None)


def test_gpus_and_disk_that_the_released_controller_ignored_are_in_its_history_after_an_upgrade(
    release, link, tmp_path
):
    medic, agent = link(release)
    with medic, agent(PRESENT, 300):
        medic.wait_for_job("300.0", lambda job: job["attempts"] and len(job["attempts"][0]["samples"]) > 30)
        assert_measured(medic, 300)
    with PRESENT.medic(tmp_path, "controller") as upgraded:
        last = upgraded.job("300.0")["attempts"][0]["samples"][-1]
    assert (last["memory_mb"], last["gpu_peak_memory_mb"], last["disk_mb"]) == (300, 700, 2)


def test_what_the_released_agent_spooled_is_delivered_after_an_upgrade(release, link, tmp_path):
    medic, agent = link(PRESENT)
    with agent(release, 300):
        wait_for(lambda: "batches wait in the spool" in (tmp_path / "agent.log").read_text(), "a backlog")
    with medic, agent(PRESENT, 400):
        assert_measured(medic, 300)
        assert_measured(medic, 400)
