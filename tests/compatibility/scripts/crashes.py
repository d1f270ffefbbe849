"""For the release. Crashes it at each changing call of an order, and keeps the store and the queue as they then were."""

import itertools
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.support.clinic import Clinic, rule

from htmedic_protocol.daemon import configure_logging

NO_SUCH_PID = 2**22 + 1


class Crash(BaseException):
    pass


def crashed(action, by_hand, step, folder):
    """None if the order was done in fewer steps."""
    policy = "" if by_hand else rule(action=action, cause="memory")
    clinic, calls = Clinic(policy, act=not by_hand), itertools.count()

    def hook(_method, call):
        if next(calls) == step:
            raise Crash
        return call()

    job, clinic.hook = clinic.held_for_memory(), hook
    try:
        clinic.by_hand(action, job) if by_hand else clinic.tend()
        return None
    except Crash:
        clinic.db.execute("UPDATE journal SET pid = ?", (NO_SUCH_PID,))
    folder.mkdir()
    with closing(sqlite3.connect(folder / "state.db")) as copy:
        clinic.db.backup(copy)
    ads = [repr(ad) for ad in clinic.schedd.jobs.values()]
    return {"folder": str(folder), "policy": policy, "schedd": clinic.schedd.name, "ads": ads}


configure_logging("warning")
action, by_hand, root = sys.argv[1], sys.argv[2] == "True", Path(sys.argv[3])
cases = (crashed(action, by_hand, step, root / str(step)) for step in itertools.count())
print(json.dumps(list(itertools.takewhile(bool, cases))))
