"""A schedd whose queue can be read, and whose hold expressions cannot."""

from tests.support.programs import Medic, run
from tests.support.real_pool import COMPLETED

POOL_CONFIG = "include command : /usr/bin/printf SYSTEM_PERIODIC_HOLD_REASON=caf\\351\n"


def test_doctor_says_so_and_jobs_are_repaired_all_the_same(pool, tmp_path):
    told = run("doctor", "--state-dir", tmp_path, env=pool.env()).stdout
    assert "expressions cannot be read" in told and "may act on every job" in told
    with Medic(tmp_path, "controller", "--act", env=pool.env(), settings="poll_interval = 0.3"):
        assert pool.wait_for_status(pool.submit({"arguments": 180}), COMPLETED)["RequestMemory"] == 256
