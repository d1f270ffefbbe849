"""The processes that talk to a schedd stay small."""

import os
import sys

import pytest

from htmedic.policy.inquiry import Inquiry
from htmedic.pool.inspections import MEMORY
from htmedic.schedd import reading, serving
from htmedic.schedd.condor import CondorQueue, bindings
from htmedic.schedd.queue import ScheddError
from htmedic.schedd.worker import Worker
from tests.support.real_pool import SCHEDD

pytestmark = pytest.mark.pool


@pytest.fixture
def worker(pool, monkeypatch):
    for name, value in pool.env().items():
        monkeypatch.setenv(name, value)
    pool.submit_held_for_memory()
    with Worker(CondorQueue(SCHEDD), SCHEDD) as worker:
        yield worker
    pool.clear()


def inspect(worker):
    (job,) = worker.call_and_wait(
        reading.inspect, Inquiry(dict.fromkeys(worker.call_and_wait(reading.local_ids), MEMORY))
    ).jobs
    return job


def pid(_queue):
    return os.getpid()


def grow(_queue):
    serving._SHORTEST_LIFE_S = 0
    sys.ballast = b"x" * (9 << 20)


def lose_the_collector(_queue):
    """And the local schedd, which would stand in for it."""
    bindings().param["COLLECTOR_HOST"], bindings().param["SCHEDD_NAME"] = "", "another"
    reading.slot_finder._answers.clear()


def test_a_worker_that_has_grown_hands_over_the_schedds_address_and_the_pools_slots(worker):
    largest_mb, first = inspect(worker).largest_slot, worker.call_and_wait(pid)
    assert largest_mb and worker.call_and_wait(pid) == first
    worker.call_and_wait(grow)
    assert worker.call_and_wait(pid) != first
    worker.call_and_wait(lose_the_collector)
    with pytest.raises(ScheddError, match="no collector"):
        worker.call_and_wait(CondorQueue.location)
    assert inspect(worker).largest_slot == largest_mb


def test_a_worker_at_work_has_loaded_none_of_the_controllers_large_libraries(worker):
    assert inspect(worker).largest_slot
    with open(f"/proc/{worker._child.process.pid}/maps") as file:
        mapped = file.read()
    assert "htcondor" in mapped
    assert [name for name in ("pydantic", "_asyncio", "zmq", "_sqlite3") if name in mapped] == []
