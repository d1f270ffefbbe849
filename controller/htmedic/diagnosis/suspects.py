"""Keeps the pool's list of suspect nodes: black holes, and nodes that run out of memory under their jobs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from htmedic.diagnosis.black_holes import CONVINCING, Blame, blame, streak_on
from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.harms import Harm, Harms
from htmedic.diagnosis.thresholds import Thresholds
from htmedic.pool.families import Family, FamilyKey, Success, Suspect, TrackRecord, family_key
from htmedic.pool.inspections import NODE_NAME
from htmedic.pool.jobs import Attempt, Job, State
from htmedic.pool.node_choices import NodeChoices, end_cleared
from htmedic.pool.state import Pool

BLACK_HOLE, SHORT_OF_MEMORY = "black_hole", "short_of_memory"
_EVIDENCE_LASTS_S = 6 * 3600
_VICTIMS_WITHIN_S = 3600
_FLEET_WITHIN_S = _LISTED_FOR_S = 86400
_WEIGH_AGAIN_S = (10, 300)  # as siblings finish or become survivors; less often the older the node's last failure is
_STREAKS_A_ROUND = 20  # a batch that fails everywhere gives every node one
_MOST_SURVIVORS = 200
_MOST_REMEMBERED = 100  # families or victims, for each node
_EXAMPLES = 5


class _Victim(NamedTuple):
    time: float
    family: FamilyKey


def finding_about(suspect: Suspect) -> Finding:
    return finding(
        "suspect_node", node=suspect.node, kind=suspect.kind, streak=suspect.streak, successes=suspect.successes
    )


def _counts_against(suspect: Suspect, harm: Harm) -> bool:
    return harm.time >= int(suspect.first_failure) and (harm.victim or suspect.kind == BLACK_HOLE)


class Suspects:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._fleet: dict[str, float] = {}  # when each node last ran a job
        self._failing: dict[str, dict[Family, str]] = {}  # by node, each family with its latest job that failed there
        self._victims: dict[str, dict[str, _Victim]] = defaultdict(dict)  # by node and job
        self._due: dict[str, float] = {}
        self._failed: dict[str, float] = {}  # when each of the failing nodes last failed a job
        self._widened: list[Suspect] = []
        self._harms = Harms()
        self._sound: dict[str, float] = {}  # by node, a time before which no run of failures there can have begun

    def ran_on(self, node: str, now: float) -> None:
        self._fleet[node] = now

    def completed_on(self, node: str, started: float) -> None:
        self._sound[node] = max(started, self._sound.get(node, 0.0))

    def harmed(self, job: Job, attempt: Attempt, node: str, now: float) -> None:
        """It went wrong there in any way, or has stalled. Telling of it twice changes nothing."""
        harm, suspect = self._harms.add(node, job, attempt, now), self._pool.suspects.get(node)
        if harm and suspect and self._is_charged(suspect, harm):
            suspect.failures += 1
            self._pool.changes.suspects = self._pool.suspects

    def failed(self, family: Family, job: Job, node: str, started: float, now: float) -> None:
        family.record = family.record or TrackRecord()
        family.record.failed(node, job.serial, started)
        if started <= self._cleared(node):
            return
        if self._joins(node, family.key, now):
            if not family.record.fails_anywhere():
                self._date_back(self._pool.suspects[node], started)
        else:
            families = self._failing.setdefault(node, {})
            families[family], self._failed[node] = job.id, now
            if len(families) > _MOST_REMEMBERED:
                del families[next(iter(families))]
            self._due[node] = min(self._due.get(node, now + 1), now + 1)

    def victim(self, family: Family, job: Job, node: str, time: float, now: float) -> None:
        if time > self._cleared(node) and not self._joins(node, family.key, now):
            self._victims[node][job.id] = _Victim(time, family.key)
            self._due[node] = now

    def take_choices(self, choices: NodeChoices) -> None:
        self._pool.node_choices = choices
        end_cleared(choices, self._pool.suspects)
        self._pool.changes.suspects = self._pool.suspects

    def weigh(self, thresholds: Thresholds, now: float) -> list[Suspect]:
        """Those that are new, or that more families must now avoid."""
        news, self._widened = self._widened, []
        budget = _STREAKS_A_ROUND
        for node in [node for node, time in self._due.items() if time <= now]:
            if budget <= 0:
                break
            budget -= len(self._failing.get(node, ()))
            del self._due[node]
            suspect = self._short_of_memory(thresholds, node, now) or self._black_hole(thresholds, node, now)
            if suspect:
                suspect.avoided = self._has_room(thresholds, node, now)
                self._charge(suspect)
                self._pool.suspects[node] = suspect
                self._victims.pop(node, None)
                self._failing.pop(node, None)
                self._pool.changes.suspects = self._pool.suspects
                news.append(suspect)
        return news

    def tidy(self, thresholds: Thresholds, now: float) -> None:
        self._fleet = {node: time for node, time in self._fleet.items() if time > now - _FLEET_WITHIN_S}
        self._sound = {node: time for node, time in self._sound.items() if node in self._fleet}
        self._harms.forget(now - _EVIDENCE_LASTS_S)
        self._failed = {node: self._failed[node] for node in self._failing}
        for node, suspect in list(self._pool.suspects.items()):
            if suspect.until < now - _LISTED_FOR_S:
                del self._pool.suspects[node]
            elif not suspect.avoided and suspect.until > now and self._has_room(thresholds, node, now):
                suspect.avoided = True
                self._widened.append(suspect)
            else:
                continue
            self._pool.changes.suspects = self._pool.suspects
        for node in self._victims.keys() | self._failing.keys():
            self._due.setdefault(node, now)

    def jobs_to_steer(self, suspect: Suspect) -> Iterator[Job]:
        keys = set(suspect.families) if suspect.avoided else set()
        for key in keys & self._pool.families.keys():
            family = self._pool.families[key]
            yield from family.idle
            yield from (job for job in family.running if job.attempts and job.attempts[-1].node == suspect.node)
        for schedd in {key.schedd for key in keys}:
            yield from (job for job in self._pool.queues[schedd].held if family_key(job) in keys)

    def failed_jobs(self, suspect: Suspect) -> list[Job]:
        """Those that ended in a failure there in its time, also if they have left memory since."""
        names = dict.fromkeys((each.schedd, each.local_id) for each in self._harms_of(suspect))
        jobs = (self._pool.find(schedd, local_id) for schedd, local_id in names if schedd in self._pool.queues)
        return [job for job in jobs if job and job.state is State.FAILED]

    def _harms_of(self, suspect: Suspect) -> list[Harm]:
        return [each for each in self._harms.on(suspect.node) if _counts_against(suspect, each)]

    def _is_charged(self, suspect: Suspect, harm: Harm) -> bool:
        cleared = self._cleared(suspect.node)
        return _counts_against(suspect, harm) and (cleared < suspect.since or harm.time <= cleared)

    def _charge(self, new: Suspect) -> None:
        """An expired suspicion has gone on counting, and hands over what is now the new one's."""
        harms = self._harms_of(new)
        new.failures = max(new.failures, len(harms))
        if earlier := self._pool.suspects.get(new.node):
            handed_over = sum(self._is_charged(earlier, each) for each in harms)
            earlier.failures = max(earlier.streak, earlier.failures - handed_over)
            self._pool.changes.former_suspects.append(earlier)

    def _date_back(self, suspect: Suspect, started: float) -> None:
        """News of a failure can come after the suspicion, as from another schedd."""
        if suspect.kind == BLACK_HOLE and self._sound.get(suspect.node, math.inf) < started < suspect.first_failure:
            counted = len(self._harms_of(suspect))
            suspect.first_failure = started
            suspect.failures += len(self._harms_of(suspect)) - counted

    def _cleared(self, node: str) -> float:
        choice = self._pool.node_choices.get(node)
        return choice.cleared if choice else 0.0

    def _joins(self, node: str, family: FamilyKey, now: float) -> bool:
        """Once a node is suspect, one failure there is enough for a family to avoid it."""
        suspect = self._pool.suspects.get(node)
        if suspect is None or suspect.until <= now:
            return False
        if family not in suspect.families and len(suspect.families) < _MOST_REMEMBERED:
            suspect.families.append(family)
            self._widened.append(suspect)
        self._pool.changes.suspects = self._pool.suspects
        return True

    def _has_room(self, thresholds: Thresholds, node: str, now: float) -> bool:
        """One node may always be avoided, unless it is the only one."""
        fleet = len(self._fleet.keys() | {name for name, each in self._pool.nodes.items() if each.running})
        avoided = sum(each.avoided and each.until > now for each in self._pool.suspects.values())
        room = max(1, int(thresholds.avoid_share * fleet)) if thresholds.avoid_share and fleet > 1 else 0
        return avoided < room and NODE_NAME.fullmatch(node) is not None

    def _short_of_memory(self, thresholds: Thresholds, node: str, now: float) -> Suspect | None:
        since = max(now - _VICTIMS_WITHIN_S, self._cleared(node))
        victims = {job: each for job, each in self._victims.pop(node, {}).items() if each.time > since}
        if len(victims) < thresholds.node_failures:
            if victims:
                self._victims[node] = victims
            return None
        return Suspect(
            node, SHORT_OF_MEMORY, now, int(now + thresholds.avoid_for), min(each.time for each in victims.values()),
            len(victims), len(victims), 0, list(victims)[:_EXAMPLES], False, sorted({each.family for each in victims.values()}),
        )  # fmt: skip

    def _black_hole(self, thresholds: Thresholds, node: str, now: float) -> Suspect | None:
        earlier = self._pool.suspects.get(node)
        since = max(now - _EVIDENCE_LASTS_S, earlier.until if earlier else 0, self._cleared(node))
        families = self._failing.get(node, {})
        failures = 0
        for family in list(families):
            streak = len(streak_on(family.record or TrackRecord(), node, (), since))
            failures += streak
            if not streak:
                del families[family]
        if not families:
            self._failing.pop(node, None)
        if failures < thresholds.node_failures:
            return None
        blames: dict[Family, Blame] = {}
        for family in families:
            if family.record and (found := blame(family.record, node, self._survivors(thresholds, family, now), since)):
                blames[family] = found
        failures = sum(len(each.serials) for each in blames.values())
        if failures < thresholds.node_failures or sum(each.surprise for each in blames.values()) < CONVINCING:
            soonest_s, latest_s = _WEIGH_AGAIN_S
            self._due[node] = now + min(max(soonest_s, (now - self._failed[node]) / 8), latest_s)
            return None
        successes = sum(each.successes for each in blames.values())
        # Other families' failures prove nothing, but those that led up to these with no success between are part of it.
        sound = self._sound[node] = max(since, self._sound.get(node, 0.0))
        records = (each.record for each in families if each.record and not each.record.fails_anywhere())
        others = (began for record in records for began in streak_on(record, node, (), sound).values())
        first_failure = min([*(each.since for each in blames.values()), *others])
        return Suspect(
            node, BLACK_HOLE, now, int(now + thresholds.avoid_for), first_failure, failures,
            failures, successes, [families[family] for family in blames][:_EXAMPLES], False, [family.key for family in families],
        )  # fmt: skip

    def _survivors(self, thresholds: Thresholds, family: Family, now: float) -> list[Success]:
        """A black hole can eat a batch of long jobs before the first of them finishes elsewhere."""
        attempts = (
            job.attempts[-1]
            for job in reversed(family.running)
            if job.state is State.RUNNING and job.attempts and job not in self._pool.quiet
        )
        old_enough = (each for each in attempts if each.ended is None and now - each.started > thresholds.fast_failure)
        return [Success(each.started, each.node or "") for each in islice(old_enough, _MOST_SURVIVORS)]
