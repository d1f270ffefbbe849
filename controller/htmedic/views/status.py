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
from htmedic.views.answers.pool import ControllerStatus, NodeCounts, Notice, ScheddStatus, Status
from htmedic.views.own_policy import policy_shown
from htmedic.views.reading import Reader
from htmedic.views.silence import silence_s, silence_text
from htmedic.views.wording.waits import stalls

_LATE_S, _FULL_BYTES = 3, 1 << 20
_SOME_FAULT = "htmedic has a fault that its operators can see, so repairs may be late"
_OF_A_SCHEDD = {"name", "in_sync", "answered", "reconciled", "events", "jobs"}
_OF_THE_CONTROLLER = {"version", "started", "updated", "simulated", "listen", "breaker_open", "enrolled"}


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
    set_to_act = [rule.name for rule in policy_shown(reader).rule if policy.mode_of(rule) is Mode.ACT]
    whole = Status.of(
        controller,
        silent_s=silent_s,
        problems=[
            *(full_disk or ([] if silent_s is None else [silence_text(silent_s)])),
            *controller.problems,
            *(stall for each in controller.schedds for stall in stalls(each)),
        ],
        notices=[*controller.notices, *_damaged_history(reader)],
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
    return _for_an_owner(whole) if reader.owner else whole


def _for_an_owner(whole: Status) -> Status:
    """The controller's own counts are of everyone's jobs, and the text of a fault may name any of them."""
    problems = [_SOME_FAULT] * bool(whole.problems) if whole.silent_s is None else [silence_text(whole.silent_s)]
    schedds = [
        ScheddStatus(**each.model_dump(include=_OF_A_SCHEDD), error=each.error and "It cannot be asked just now")
        for each in whole.schedds
    ]
    hidden = {name: blank for name, blank in ControllerStatus() if name not in _OF_THE_CONTROLLER}
    return whole.model_copy(update=hidden | {"problems": problems, "schedds": schedds})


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
