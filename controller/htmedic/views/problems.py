"""Many jobs at once, grouped by their stored problems, worst first. Only an example of each group is explained."""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple, TypeVar

from htmedic.pool.counters import is_dagman
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import ACTIVE, State
from htmedic.schedd.constraints import these_jobs
from htmedic.store.database import Row, select
from htmedic.views.answers.problems import ProblemGroup, Problems
from htmedic.views.job_ids import job_id
from htmedic.views.owners import with_owner_meant
from htmedic.views.reading import Reader
from htmedic.views.selection import EVERY_JOB, Selection
from htmedic.views.why import why
from htmedic.views.wording.problems import summary, told_by

_Item = TypeVar("_Item")

EXAMPLES, _FAILED_EXAMPLES = 12, 100  # only its stderr says why each job failed
# Any other problem needs a person, and comes before these.
_MILDER = {Cause.TRANSIENT: 1, "limit": 1, Cause.USER: 2, "pool_busy": 2, Cause.SPOOLING: 3, "waiting": 3}
_SAMPLED = 300
_MOST_COMPARED = 20_000
_MOST_NAMED = 5
_LONGEST_CONSTRAINT = 240
_QUEUED = f"jobs.state IN ({', '.join(repr(state.value) for state in sorted(ACTIVE))})"
_LIKENESS = (
    "schedd, owner, command, hold_group, hold_code, waiting, exit_code, signal,"
    " request_memory_mb, request_disk_kb, request_cpus, request_gpus,"
    " CASE WHEN hold_code = 1 THEN substr(reason, instr(reason, '(by user ')) END AS held_by"
)


class _Where(NamedTuple):
    text: str
    parameters: Sequence[object]
    plus: str = ""  # before a column, it keeps SQLite off that one's index, where a cluster's or a batch's is better

    def also(self, text: str, *parameters: object) -> "_Where":
        return _Where(f"{self.text} AND {text}", [*self.parameters, *parameters], self.plus)


def problems(reader: Reader, selection: Selection = EVERY_JOB, since: float | None = None) -> Problems:
    """With `since`, the only jobs that count beside those in the queue are those that have failed since then."""
    selection = with_owner_meant(reader, selection)
    where = _where(selection, since)
    states, schedds = Counter[str](), Counter[str]()
    counting = f"SELECT state, schedd, count(*) FROM jobs WHERE {where.text} GROUP BY state, schedd"
    for state, schedd, count in reader.db.execute(counting, where.parameters):
        states[state] += count
        schedds[schedd] += count * (state in ACTIVE)
    groups = problem_groups(reader, selection, since)
    answer = Problems(
        problem=groups[0].problem if groups else None,
        total=states.total(),
        more_to_come=selection.cluster is not None and _has_more_to_come(reader, where),
        states={state.value: states[state] for state in State if state in states},
        schedds=dict(schedds),
        groups=groups,
        untroubled=_untroubled(reader, where),
    )
    answer.sentences = summary(answer)
    return answer


def problem_groups(
    reader: Reader,
    selection: Selection = EVERY_JOB,
    since: float | None = None,
    without: Container[str] = (),
    most: int | None = None,
) -> list[ProblemGroup]:
    """`without` has problems and states to leave out."""
    where = _where(selection, since, in_trouble=True)
    owners = defaultdict[tuple[str, str | None], Counter[str]](Counter)
    states = defaultdict[tuple[str, str | None], set[str]](set)
    counting = f"SELECT problem, state, owner, count(*) FROM jobs WHERE {where.text} GROUP BY problem, state, owner"
    for problem, state, owner, count in reader.db.execute(counting, where.parameters):
        if problem not in without and state not in without:
            owners[problem, group_state(state)][owner or "?"] += count
            states[problem, group_state(state)].add(state)
    groups = [
        ProblemGroup(problem=problem, state=state, count=each.total(), owners=dict(each.most_common()), examples=[])
        for (problem, state), each in owners.items()
    ]
    for group in groups:
        group.filters = _listed_by(selection, group, states[group.problem or "", group.state], since)
    return [_explained(reader, where, group) for group in worst_first(groups)[:most]]


def group_of(reader: Reader, serials: Sequence[int], problem: str, state: str) -> ProblemGroup:
    """Of these very jobs, which have that problem."""
    where = _Where("jobs.serial IN (SELECT value FROM json_each(?))", [json.dumps(serials)], "+")
    group = ProblemGroup(problem=problem, state=group_state(state), count=len(serials), owners={}, examples=[])
    return _explained(reader, where, group)


def _listed_by(selection: Selection, group: ProblemGroup, states: set[str], since: float | None) -> dict[str, object]:
    among = states if group.state else states | ACTIVE - {State.HELD}
    changes: dict[str, object] = {"problem": group.problem, "state": tuple(each for each in State if each in among)}
    if group.state == State.FAILED and since is not None:
        changes["since"] = max(0, int(since))
    return selection.model_copy(update=changes).given()


def group_state(state: str) -> str | None:
    """A job that keeps restarting is idle and running by turns, and stays in one group."""
    return str(state) if state in (State.HELD, State.FAILED) else None


def worst_first(groups: Sequence[ProblemGroup]) -> list[ProblemGroup]:
    return sorted(groups, key=lambda each: (_MILDER.get(each.problem or "", 0), each.unread, -each.count, each.problem))


def _where(selection: Selection, since: float | None, in_trouble: bool = False) -> _Where:
    where = _Where(*selection.sql())
    if selection.cluster is not None or selection.dag is not None or selection.batch:
        where = _Where(where.text.replace("jobs.owner", "+jobs.owner"), where.parameters, "+")
    recent = f"({_QUEUED} OR (jobs.state = '{State.FAILED}' AND jobs.since >= ?))"
    if in_trouble:  # the index of problems has the state too
        where, recent = where.also(f"{where.plus}jobs.problem IS NOT NULL"), recent.replace("jobs.state", "+jobs.state")
    return where if since is None else where.also(recent, int(since))


def _explained(reader: Reader, where: _Where, group: ProblemGroup) -> ProblemGroup:
    states = f"jobs.state = '{group.state}'" if group.state else f"jobs.state NOT IN ('{State.HELD}', '{State.FAILED}')"
    members = where.also(f"{where.plus}jobs.problem = ? AND {where.plus}{states}", group.problem)
    group.examples = _examples(reader, members, _FAILED_EXAMPLES if group.state == State.FAILED else EXAMPLES)
    if group.count <= _MOST_COMPARED:
        kinds = f"SELECT DISTINCT {_LIKENESS} FROM jobs WHERE {members.text} LIMIT 2"
        group.alike = len(reader.db.execute(kinds, members.parameters).fetchall()) == 1
        group.more_to_come = _has_more_to_come(reader, members)
    if group.alike and group.state != State.FAILED:
        group.target = _target(reader, members)
        group.whole_clusters = _whole_clusters(reader, members, group) if group.more_to_come else []
    return told_by(group, [why(reader, group.examples[0])])


def _has_more_to_come(reader: Reader, where: _Where) -> bool:
    query = f"SELECT 1 FROM jobs WHERE {where.text} AND from_factory AND +{_QUEUED} LIMIT 1"
    return reader.db.execute(query, where.parameters).fetchone() is not None


def _whole_clusters(reader: Reader, members: _Where, group: ProblemGroup) -> list[int]:
    """Of jobs that are alike. A held job's edit also suits the jobs with its requests that are not held yet."""
    query = f"SELECT DISTINCT schedd, cluster FROM jobs WHERE {members.text} ORDER BY 2 LIMIT {_MOST_NAMED + 1}"
    rows = reader.db.execute(query, members.parameters).fetchall()
    clusters = [cluster for _, cluster in rows]
    query = (
        f"SELECT count(*) FROM jobs WHERE cluster IN ({', '.join(map(str, clusters))}) AND +schedd = ? AND +{_QUEUED}"
        " GROUP BY request_memory_mb, request_disk_kb"
    )
    counts = [count for (count,) in reader.db.execute(query, (rows[0][0],))]
    suits_all = len(counts) == 1 if group.state == State.HELD else counts == [group.count]
    return clusters if suits_all and len(clusters) <= _MOST_NAMED else []


def _examples(reader: Reader, members: _Where, most: int) -> list[str]:
    """From all through the group: one of each kind of job, the commonest first, and then more of each in turn."""
    query = f"SELECT serial, cluster FROM jobs WHERE {members.text} LIMIT {_MOST_COMPARED}"
    clusters = dict(sorted(map(tuple, reader.db.execute(query, members.parameters))))
    one_of_each = {cluster: serial for serial, cluster in clusters.items()}
    sample = {*_spread(list(clusters), _SAMPLED), *_spread(list(one_of_each.values()), most)}
    query = (
        f"SELECT proc, cluster, {_LIKENESS} FROM jobs WHERE serial IN ({', '.join(map(str, sample))}) ORDER BY serial"
    )
    kinds = defaultdict[tuple[object, ...], list[Row]](list)
    for row in select(reader.db, query, ()):
        kinds[row[1:]].append(row)
    spread = [_spread(rows, most) for rows in sorted(kinds.values(), key=len, reverse=True)]
    in_turn = [rows[turn] for turn in range(most) for rows in spread if turn < len(rows)]
    return list(dict.fromkeys(map(job_id, in_turn)))[:most]


def _spread(items: list[_Item], most: int) -> list[_Item]:
    return items if len(items) <= most else [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]


def _target(reader: Reader, members: _Where) -> list[str]:
    """For jobs that are alike, and so of one schedd."""
    query = f"SELECT cluster, proc, schedd, hold_code FROM jobs WHERE {members.text} ORDER BY 1, 2"
    rows = list(select(reader.db, query, members.parameters))
    if len(rows) <= _MOST_NAMED:
        return [f"{row['cluster']}.{row['proc']}" for row in rows]
    exactly = these_jobs((row["cluster"], row["proc"]) for row in rows)
    constraints = [exactly, *_held_alike(reader, rows)]
    return next((["-constraint", each] for each in constraints if len(each) <= _LONGEST_CONSTRAINT), [])


def _held_alike(reader: Reader, rows: list[Row]) -> list[str]:
    """A constraint for jobs that are scattered through their clusters, if no other job there is held with their code."""
    schedd, code = rows[0]["schedd"], rows[0]["hold_code"]
    clusters = ", ".join(map(str, dict.fromkeys(row["cluster"] for row in rows)))
    query = f"SELECT count(*) FROM jobs WHERE cluster IN ({clusters}) AND +schedd = ? AND hold_code = ?"
    if not code or reader.db.execute(query, (schedd, code)).fetchone()[0] != len(rows):
        return []
    return [f"member(ClusterId, {{{clusters}}}) && JobStatus == 5 && HoldReasonCode == {code}"]


def _untroubled(reader: Reader, where: _Where) -> list[str]:
    where = where.also("+jobs.problem IS NULL")
    query = f"SELECT schedd, cluster, proc, command FROM jobs WHERE {where.text}"
    dags = select(reader.db, f"{query} AND {_QUEUED} AND command GLOB '*dagman*' LIMIT {EXAMPLES}", where.parameters)
    found = [row for row in dags if is_dagman(row["command"])]
    return list(map(job_id, found or select(reader.db, f"{query} LIMIT 1", where.parameters)))
