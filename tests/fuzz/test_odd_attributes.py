"""One job's odd attribute must not fail the reading of a queue, whichever attribute it is."""

import classad2
import pytest

from htmedic.pool.ads import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from htmedic.schedd.ads import inspection
from tests.support.odd_ads import each_oddity

# So much is set that every part of the reading is reached.
MUCH_TRIED = """
    ClusterId = 1; ProcId = 0; QDate = 1000; EnteredCurrentStatus = 2000; Owner = "alice"; JobUniverse = 5;
    RequestMemory = 100; NumShadowStarts = 3; NumHolds = 1; Requirements = MY.HTMedicAvoid =!= true;
    TransformOnEvict = "RequestMemory RequestDisk"; PeriodicHold = MemoryUsage > RequestMemory || NotifyUser == "x";
    PeriodicRelease = NumHolds < 3 && JobBatchName =!= "x"; MemoryUsage = 200; OddLoop1 = OddLoop2 + 1;
"""


@pytest.mark.parametrize(
    ("status", "code"), [(IDLE, 0), (RUNNING, 0), (REMOVED, 0), (COMPLETED, 0), (HELD, 3), (HELD, 13), (HELD, 34)]
)
def test_a_job_is_read_whichever_attribute_is_odd(status, code):
    failed = []
    for kind, name, source in each_oddity():
        escaped = source.replace("\udce9", r"\351").replace("\udcff", r"\377")
        odd = f"OddLoop2 = {name} + 1; {name} = {escaped}"
        ad = classad2.ClassAd(f"[{MUCH_TRIED} JobStatus = {status}; HoldReasonCode = {code}; {odd}]")
        try:
            assert inspection(ad) or name in ("ClusterId", "ProcId", "JobStatus")
        except Exception as error:
            failed.append(f"{name} {kind}: {error!r}")
    assert failed == []
