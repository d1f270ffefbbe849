"""The pool at a glance."""

import shutil
import time
from collections import Counter, defaultdict
from contextlib import suppress

from htmedic.policy.decisions import Kind
from htmedic.policy.model import Mode
from htmedic.pool.jobs import State
from htmedic.pool.nodes import silence_allowed_s
from htmedic.store.database import read_meta
from htmedic.views.actions import decided_since
from htmedic.views.answers.pool import ControllerStatus, NodeCounts, Notice, NoticeCounts, ScheddStatus, Status
from htmedic.views.reading import Reader
from htmedic.views.silence import silence_s, silence_text
from htmedic.views.wording.waits import stalls

_LATE_S, _FULL_BYTES = 3, 1 << 20


def status(reader: Reader) -> Status:
    controller, policy, now = ControllerStatus(**read_meta(reader.db, "controller", {})), reader.policy, time.time()
    states, causes = Counter(dict.fromkeys(State, 0)), Counter[str]()
    by_schedd: dict[str, Counter[str]] = defaultdict(Counter)
    for schedd, state, cause, count in reader.db.execute("SELECT * FROM totals WHERE jobs > 0"):
        states[state] += count
        by_schedd[schedd][state] += count
        if cause:
            causes[cause] += count
    paused = read_meta(reader.db, "paused")
    heard = reader.db.execute("SELECT seen, interval_s FROM nodes").fetchall()
    outcomes = Counter[str]()
    for _, kind, outcome, count in decided_since(reader, now - 86400):
        if kind != Kind.NONE:
            outcomes[outcome] += count
    reporting = sum(now - seen <= silence_allowed_s(interval_s or 10) for seen, interval_s in heard)
    silent_s, full_disk = silence_s(reader), _full_disk(reader, now - controller.updated)
    set_to_act = [rule.name for rule in policy.rule if policy.mode_of(rule) is Mode.ACT]
    return Status.of(
        controller,
        silent_s=silent_s,
        problems=[
            *(full_disk or ([] if silent_s is None else [silence_text(silent_s)])),
            *controller.problems,
            *(stall for each in controller.schedds for stall in stalls(each)),
        ],
        notices=[] if reader.owner else [*controller.notices, *_damaged_history(reader)],
        notice_counts=NoticeCounts() if reader.owner else controller.notice_counts,
        mode="paused" if paused else "acting" if policy.acts else "advising",
        paused=paused,
        acting_rules=set_to_act,
        paused_rules=set_to_act if paused else [],
        jobs=states,
        holds=dict(causes.most_common()),
        schedds=[ScheddStatus.of(each, jobs=by_schedd[each.name]) for each in controller.schedds],
        nodes=NodeCounts(enrolled=controller.enrolled, reporting=reporting),
        actions_last_day=outcomes,
    )


def _full_disk(reader: Reader, age_s: float) -> list[str]:
    """The one problem that the controller cannot write down."""
    if age_s > _LATE_S and reader.state_dir and shutil.disk_usage(reader.state_dir).free < _FULL_BYTES:
        return [f"the disk of {reader.state_dir} is full; nothing is acted on, and agents keep their data meanwhile"]
    return []


def _damaged_history(reader: Reader) -> list[Notice]:
    found, title = [], "A history file was damaged"
    for path in sorted(reader.state_dir.glob("history/*.damaged"))[-5:] if reader.state_dir else ():
        with suppress(FileNotFoundError):
            detail = f"its hour of samples is lost; delete {path} when you have seen this"
            found.append(Notice(kind="damaged_history", time=path.stat().st_ctime, title=title, detail=detail))
    return found
