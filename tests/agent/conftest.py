import pytest

from tests.agent.machine import Machine, Watch


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def watch():
    started = []

    def start(proc, **options):
        started.append(Watch(proc, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()
