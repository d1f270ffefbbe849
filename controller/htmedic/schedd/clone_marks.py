"""What a clone carries in its ad, so that whoever finds it can tell what it stands for and how far it has got."""

import re
from contextlib import suppress

from htmedic.policy.decisions import Change
from htmedic.pool.ads import COMPLETED, HELD, REMOVED
from htmedic.schedd.ads import INERT, RESUBMIT_OF, UNREADABLE
from htmedic.schedd.calls import NOTE, Call, Judged
from htmedic.schedd.clone_ad import corrections, disarmed, inherited, safe_for_submit
from htmedic.schedd.ladders import ON_EVICT, turning_off
from htmedic.schedd.queue import ClassAd, ScheddError
from htmedic.schedd.reading import old_syntax
from htmedic.schedd.values import has, integer, text, value

JUDGED, TOKEN, READY = "HTMedicJudged", "HTMedicToken", "HTMedicReady"
WAITING = f"{INERT} =?= true && JobStatus != {REMOVED} && JobStatus != {COMPLETED}"
AS_SUBMITTED = f"JobStatus == {HELD} && HoldReasonCode =?= 15"
PIN = f'JobStatus == {REMOVED} && substr(RemoveReason,0,8) =?= "htmedic "'
PINNED = re.compile(r'substr\(RemoveReason, ?0, ?8\) (=\?=|is) "htmedic "')
ORIGINAL_FACTS = ("ClusterId", "ProcId", "QDate", "JobStatus", "RemoveReason", "Owner", "User")
CLONE_FACTS = (*ORIGINAL_FACTS, RESUBMIT_OF, JUDGED, TOKEN, READY, INERT)
SPARE = "htmedic: a spare clone, which never ran"
NO_CLONE = "no clone could be made; the job is as it was"
NOT_UTF8 = "the bindings cannot copy text that is not UTF-8; release it if it is held, or else submit it anew"
_WINNER = re.compile(r"htmedic (\d+)\.0 ")
_ORIGINAL = re.compile(r"(\d{1,9})\.(\d{1,9})#(\d{1,12})")


def user_of(ad: ClassAd) -> str:
    return text(ad, "User") or text(ad, "Owner") or ""


def belongs_to(user: str, ad: ClassAd) -> bool:
    return user in (user_of(ad), text(ad, "Owner"))


def name_of(job: Judged) -> str:
    return f"{job.cluster:d}.{job.proc:d}#{job.submitted:d}"


def judged_by(clone: ClassAd) -> Judged | None:
    original = _ORIGINAL.fullmatch(text(clone, RESUBMIT_OF) or "")
    with suppress(ValueError, TypeError):
        state = [None if word == "None" else int(word) for word in (text(clone, JUDGED) or "").split()]
        if original and state and state[0] is not None:
            return Judged(*map(int, original.groups()), *state)
    return None


def replaces_a_held_job(clone: ClassAd) -> bool:
    judged = judged_by(clone)
    return judged is not None and judged.status == HELD


def is_waiting(clone: ClassAd) -> bool:
    return value(clone, INERT) is True and integer(clone, "JobStatus") not in (REMOVED, COMPLETED)


def is_ready(clone: ClassAd) -> bool:
    return value(clone, READY) is True


def is_spare(clone: ClassAd) -> bool:
    return (text(clone, "RemoveReason") or "").startswith(SPARE)


def named_winner(original: ClassAd | None) -> int | None:
    """The cluster of the clone that the original's removal names."""
    if original is None or integer(original, "JobStatus") != REMOVED:
        return None
    match = _WINNER.match(text(original, "RemoveReason") or "")
    return int(match[1]) if match else None


def wanted_of(original: ClassAd, change: Change | None) -> dict[str, str]:
    """The attributes of its clone, while that is inert."""
    if has(original, UNREADABLE):
        raise ScheddError(
            "its ad cannot be read in full, so it cannot be copied; release it if it is held, or else submit it anew"
        )
    if value(original, INERT) is True:
        raise ScheddError("it is itself a copy that has not been started; resubmit its original instead")
    wanted = disarmed(inherited(original))
    if change:
        lowers = change.after < (change.before or 0)
        request = change.after if lowers else max(change.after, integer(original, change.attribute) or 0)
        changed = {change.attribute: f"{request:d}"}
        if transforms := turning_off(original, change.attribute):
            changed[ON_EVICT] = transforms
        wanted = {name: each for name, each in wanted.items() if name.lower() not in map(str.lower, changed)} | changed
    leave_in_queue = wanted.get("LeaveJobInQueue", "false")
    if PINNED.search(leave_in_queue) and "||" not in leave_in_queue:
        wanted["LeaveJobInQueue"] = "false"
    return wanted


def to_submit(call: Call, wanted: dict[str, str]) -> dict[str, str]:
    """With its marks, and without what only an edit can write."""
    judged = " ".join(map(str, call.job[3:]))
    marks = {RESUBMIT_OF: f'"{name_of(call.job)}"', JUDGED: f'"{judged}"', TOKEN: f'"{call.token}"'}
    plain = {name: source for name, source in wanted.items() if safe_for_submit(source)}
    return plain | marks | {NOTE: call.quoted_note, INERT: "true"}


def objection_to(clone: ClassAd, wanted: dict[str, str], user: str) -> str | None:
    """Why it must not be marked ready."""
    if not belongs_to(user, clone):
        return f"the clone would belong to {user_of(clone)} and not to {user}, so it was not started"
    if wrong := sorted(corrections(wanted, clone).keys() & wanted.keys()):
        shown = ", ".join(f"{name} is {old_syntax(clone).get(name, 'missing')[:60]}" for name in wrong[:3])
        return f"the clone would differ from its original ({shown}), so it was not started"
    return None
