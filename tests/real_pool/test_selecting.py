"""Selecting jobs by hand with no controller, which leaves it all to the schedds."""

import json

from tests.support.programs import run
from tests.support.real_pool import COMPLETED


def test_an_owner_is_found_however_spelt_and_so_are_the_jobs_that_failed_on_a_node(pool, tmp_path):
    def previewed(*words):
        done = run(*words, "--dry-run", "--json", "--state-dir", tmp_path, env=pool.env())
        return [job["id"] for job in json.loads(done.stdout)["jobs"]]

    held, failed = pool.submit({"hold": "true"}), pool.submit({"executable": "/bin/false", "arguments": ""})
    pool.submit({"hold": "true"}, user="bob")
    assert previewed("release", "--owner", " Alice@POOL.test") == [held]
    ended = pool.wait_for_status(failed, COMPLETED)
    node = (ended.get("LastRemoteHost") or ended["RemoteHost"]).rpartition("@")[2]  # until its shadow has gone
    assert previewed("resubmit", "--node", node, "--state", "failed") == [failed]


def test_remediate_lists_jobs_by_their_ids(pool, tmp_path):
    for _ in range(3):
        pool.submit_held_for_memory(count=12)
    done = run("remediate", "--json", "--state-dir", tmp_path, env=pool.env())
    ids = [tuple(map(int, job["id"].split("."))) for job in json.loads(done.stdout)["jobs"]]
    assert len(ids) == 36 and ids == sorted(ids)
