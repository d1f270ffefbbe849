"""Trials of real transfer faults. `benchmarks/trials.py` does the same with 200 jobs."""

from tests.support.flaky_server import FREEING_SLOTS, FlakyServer, reading_from, writing_to
from tests.support.programs import Medic
from tests.support.waiting import wait_for

POOL_CONFIG = FREEING_SLOTS
POLICY = '[[rule]]\nname = "transient"\nbackoff = 1\n'
JOBS = 6


def test_a_batch_costs_a_few_tries_while_a_fault_lasts_and_completes_once_it_is_gone(pool, tmp_path):
    def lasting():
        groups = medic.get("holds")["groups"]
        return {
            each["server"] for group in groups for each in group["experience"]["trials"] if each["state"] == "lasting"
        }

    with (
        FlakyServer() as source,
        FlakyServer() as sink,
        Medic(tmp_path, "up", "--act", env=pool.env(), policy=POLICY) as medic,
    ):
        medic.wait_until_in_sync(events=True)
        reading, writing = reading_from(pool, source, JOBS), writing_to(pool, sink.url, JOBS)
        misdirected = writing_to(pool, "/proc/no/such/folder", JOBS)
        wait_for(lambda: lasting() == {source.url, sink.url}, lambda: f"two verdicts: {medic.run('holds').stdout}")
        assert reading.releases <= 5
        source.down = False
        wait_for(lambda: reading.completed == JOBS, "the readers")

        assert (writing.releases, misdirected.releases, misdirected.ever_held) == (3, 0, JOBS)
        said = " ".join(medic.run("holds").stdout.split())
        assert "the fault is lasting" in said and "released 3 times; 0 completed" in said
        assert f"{JOBS} jobs permanent" in said
        assert "The fault is lasting" in medic.run("why", writing.first).stdout
        assert not [problem for problem in medic.get("status")["problems"] if "stalled" in problem]

        medic.stop()
        medic.start().wait_until_in_sync()
        sink.down = False
        pool.on(writing.first, "alice", "condor_release")
        wait_for(lambda: writing.completed == JOBS, "the writers")
        assert writing.releases == 3 + JOBS
