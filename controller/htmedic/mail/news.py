"""What an owner has yet to hear of: jobs in trouble, and what was done to jobs.

News is told from the rest by what the ledger says was told, and not by its time, as a hold may come to light late.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from htmedic.diagnosis.problems import BLOCKED, PROBLEMS
from htmedic.mail.watching import Beginning
from htmedic.pool.fates import Fate
from htmedic.pool.holds import HELD_BY_HAND, HELD_BY_RULE, PEOPLES_CODES, Cause
from htmedic.pool.jobs import ACTIVE, State
from htmedic.pool.mail_wishes import wish_from
from htmedic.store.database import Database

_FOUND_LATE_S = 3600  # how far before mail was turned on the trouble of a job may lie that was not known then
_SAME_HOLD_S = 2  # its event and its ad may differ by so much
_NO_TROUBLE = {"pool_busy", "limit", "waiting", Cause.SPOOLING.value}
_OWN_EXIT = "program_error"  # a reason for a digest only after a repair
_OPEN, _CLOSED = 0, 1  # a told repair's mark: whether its end has been told too
_UNDER_WAY = (Fate.RUNNING, Fate.WAITING)
_BY_USER = re.compile(r"\(by user ([^\s)]+)\)\s*$")  # the schedd adds it

_CODES = set(map(str, chain(*PROBLEMS.values(), Cause, [BLOCKED]))) - _NO_TROUBLE
_IN_TROUBLE = f"""
    problem IN {tuple(sorted(_CODES))} AND state IN {tuple(sorted(map(str, {*ACTIVE, State.FAILED})))}
    AND (state != 'failed' OR since >= :horizon)
"""
_IS_THEIRS = "{0}.owner IN (:owner, :name) AND coalesce({0}.user, {0}.owner) = :owner"
_TROUBLES = f"""
    SELECT schedd, owner, mail, serial, cluster, proc, submitted, state, problem,
        iif(state IN ('held', 'failed'), since, coalesce(problem_since, since)), hold_group, hold_code, hold_subcode,
        iif(hold_code = 1, reason, NULL), queue_time
    FROM main.jobs INDEXED BY jobs_by_problem WHERE {_IN_TROUBLE} AND {_IS_THEIRS.format("jobs")}
"""
# An entry about a factory goes by a job of its cluster.
_DEEDS = f"""
    SELECT journal.schedd, journal.owner, jobs.mail, id, journal.cluster, journal.proc, time, kind,
        iif(automatic, NULL, who), rule, attribute, undoes IS NOT NULL,
        (SELECT fate FROM main.repairs WHERE entry = id), coalesce((SELECT job FROM main.repairs WHERE entry = id), jobs.serial),
        (SELECT cause FROM main.holds WHERE job = jobs.serial AND journal.occasion GLOB '5/*' AND began <= journal.time
            ORDER BY began DESC)
    FROM main.journal INDEXED BY journal_by_owner LEFT JOIN main.jobs ON jobs.serial = iif(
        journal.proc < 0,
        (SELECT serial FROM main.jobs WHERE cluster = journal.cluster AND +schedd = journal.schedd AND +owner = journal.owner),
        (SELECT serial FROM main.jobs WHERE (cluster, proc, schedd) = (journal.cluster, journal.proc, journal.schedd)
            AND +owner = journal.owner ORDER BY serial DESC)
    )
    WHERE {_IS_THEIRS.format("journal")} AND id >= (SELECT id FROM main.journal WHERE time >= :horizon ORDER BY time LIMIT 1)
        AND time >= :horizon AND outcome = 'done' AND kind NOT IN ('none', 'notify')
    ORDER BY id
"""


class Origin(NamedTuple):
    """What a job's address depends on."""

    schedd: str
    owner: str  # with a domain only if that is not the schedd's own
    mail: str | None


class TroubledJob(NamedTuple):
    origin: Origin
    key: str
    since: float
    serial: int
    state: str
    problem: str
    hold_group: str | None


class Deed(NamedTuple):
    origin: Origin
    key: str
    entry: int
    job: tuple[str, int, int]
    likeness: tuple[object, ...]
    by_hand: bool
    fate: str | None
    serial: int | None  # of the job or, after a resubmit, of its copy
    hold_cause: str | None


@dataclass
class News:
    troubles: list[TroubledJob] = field(default_factory=list)
    deeds: list[Deed] = field(default_factory=list)
    # These three go with a digest, and are no reason for one.
    own_exits: list[TroubledJob] = field(default_factory=list)
    sequels: list[Deed] = field(default_factory=list)  # told before their end was known
    still_held: list[TroubledJob] = field(default_factory=list)
    incomplete: bool = False  # the queue has yet to describe some job

    def __bool__(self) -> bool:
        return bool(self.troubles or self.deeds)

    def fresh(self) -> list[TroubledJob | Deed]:
        """What is a reason for a digest."""
        return [*self.troubles, *self.deeds]

    def whole(self) -> list[TroubledJob | Deed]:
        return [*self.fresh(), *self.own_exits, *self.sequels, *self.still_held]

    def marks(self) -> dict[str, float]:
        """For the ledger, once it is told."""
        deeds = {each.key: _OPEN if each.fate in _UNDER_WAY else _CLOSED for each in (*self.deeds, *self.sequels)}
        return {each.key: each.since for each in (*self.troubles, *self.own_exits)} | deeds


def news_of(db: Database, owner: str, told: Mapping[str, float], began: Beginning, horizon: float) -> News:
    """`owner` is a whole `User`."""
    news, name = News(), owner.partition("@")[0]
    parameters = {"owner": owner, "name": name, "horizon": horizon}
    held_by_themselves, repaired = set[int](), set[int]()
    for schedd, short, mail, entry, cluster, proc, time, kind, who, *what, fate, serial, cause in db.execute(
        _DEEDS, parameters
    ):
        is_own = who in (owner, short, f"{short}@local")
        if kind == "hold":
            (held_by_themselves.add if is_own else held_by_themselves.discard)(serial)
        if is_own or wish_from(mail).off or time < began.time:
            continue
        key, origin = f"{schedd}#{cluster}.{proc} {time} {kind}", Origin(schedd, short, mail)
        deed = Deed(
            origin, key, entry, (schedd, cluster, proc), (kind, who, *what, cause), bool(who), fate, serial, cause
        )
        if fate:
            repaired.add(serial)
        if key not in told:
            news.deeds.append(deed)
        elif told[key] == _OPEN and fate not in _UNDER_WAY:
            news.sequels.append(deed)
    for (
        schedd,
        short,
        mail,
        serial,
        cluster,
        proc,
        submitted,
        state,
        problem,
        since,
        group,
        *hold,
        described,
    ) in db.execute(_TROUBLES, parameters):
        is_held = state == State.HELD
        if not described:
            news.incomplete |= state != State.FAILED
            continue
        if wish_from(mail).off:
            continue
        if is_held and _is_own_hold(*hold, names=(owner, short), by_htmedic=serial in held_by_themselves):
            continue
        key = f"{schedd}#{cluster}.{proc} {submitted} {state if state in (State.HELD, State.FAILED) else problem}"
        trouble = TroubledJob(Origin(schedd, short, mail), key, since, serial, state, problem, group)
        earliest = max(horizon, int(began.time) - _FOUND_LATE_S * (serial > began.last_serial))
        if since >= earliest and (key not in told or (is_held and since > told[key] + _SAME_HOLD_S)):
            (news.own_exits if problem == _OWN_EXIT and serial not in repaired else news.troubles).append(trouble)
        elif is_held:
            news.still_held.append(trouble)
    return news


def _is_own_hold(
    code: int | None, subcode: int | None, reason: str | None, *, names: tuple[str, str], by_htmedic: bool
) -> bool:
    if code != 1:
        return code in PEOPLES_CODES
    if subcode in (HELD_BY_RULE, HELD_BY_HAND):
        return by_htmedic
    holder = _BY_USER.search(reason or "")
    return bool(holder and holder[1] in (*names, names[0].partition("@")[0]))


class Stirrings:
    """Whose news may have changed since it was last asked. While nothing changes, it reads only indexes."""

    def __init__(self) -> None:
        self._sums: dict[str, object] = {}
        self._last_entry: int | None = None
        self._unsettled: set[str] = set()

    def owners(self, db: Database, horizon: float) -> set[str]:
        query = f"""
            SELECT owner, count(*), total(since), total(length(problem)) FROM jobs INDEXED BY jobs_by_problem
            WHERE {_IN_TROUBLE} GROUP BY owner
        """
        sums: dict[str, object] = {name: rest for name, *rest in db.execute(query, {"horizon": horizon}) if name}
        stirred = {owner for name in sums if sums[name] != self._sums.get(name) for owner in _users(db, name, horizon)}
        people = "SELECT DISTINCT coalesce(user, owner) FROM journal WHERE +owner IS NOT NULL AND "
        later = ("time >= ?", horizon) if self._last_entry is None else ("id > ?", self._last_entry)
        stirred |= {owner for (owner,) in db.execute(f"{people} +outcome = 'done' AND {later[0]}", later[1:])}
        stirred |= self._unsettled
        self._unsettled = {owner for (owner,) in db.execute(f"{people} outcome IN ('pending', 'unknown')")}
        self._sums, self._last_entry = sums, db.execute("SELECT coalesce(max(id), 0) FROM journal").fetchone()[0]
        return stirred


def _users(db: Database, name: str, horizon: float) -> Iterator[str]:
    query = f"SELECT DISTINCT coalesce(user, owner) FROM jobs INDEXED BY jobs_by_problem WHERE {_IN_TROUBLE} AND owner = :name"
    return (user for (user,) in db.execute(query, {"name": name, "horizon": horizon}))
