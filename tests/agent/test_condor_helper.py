"""The agent's real child, where the bindings cannot be loaded."""

import json
import subprocess

import pytest

from htmedic_agent.agent import Agent
from htmedic_agent.condor_link import HELPER_COMMAND
from htmedic_agent.config import AgentConfig
from htmedic_protocol.keys import new_key_pair
from tests.support.programs import environment
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def fips_mode(monkeypatch):
    monkeypatch.setenv("OPENSSL_FORCE_FIPS_MODE", "1")
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")


def test_in_fips_mode_it_gives_every_question_a_refusal_and_does_not_abort():
    done = subprocess.run(HELPER_COMMAND, env=environment(), input="slots\nusage\n", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert [json.loads(line)["refusal"][:15] for line in done.stdout.splitlines()] == ["FIPS mode is on"] * 3


def test_in_fips_mode_the_agent_names_it_as_its_problem_and_samples_all_the_same(machine, tmp_path):
    machine.v2_job()
    config = AgentConfig(tmp_path / "agent", f"127.0.0.1:{free_port()}", new_key_pair().public, 0.1)
    agent = Agent(config, str(machine.proc))
    try:
        (problem,) = wait_for(lambda: agent.loop.turn(0.1) or agent._status().problems, "a problem")
        assert problem.startswith("FIPS mode is on (") and "python3-condor" in problem
        assert [run.slot for run in agent._sampler.runs.values()] == ["slot1_1@node"]
    finally:
        agent.close()
