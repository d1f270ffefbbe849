"""Held jobs, grouped so that ten thousand holds read as five problems."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from functools import partial
from typing import Any

from htmedic.diagnosis.hold_groups import fold_reason
from htmedic.policy.decisions import Outcome
from htmedic.pool.holds import Cause, Diagnosis, Hold
from htmedic.store.database import Row, select
from htmedic.store.journal import DECISION, decision_in
from htmedic.store.state import clues_from
from htmedic.views.answers.holds import HeldJob, HoldGroup, HoldGroups, HoldMeaning, Holds
from htmedic.views.job_ids import job_id
from htmedic.views.owners import with_owner_meant
from htmedic.views.reading import Reader
from htmedic.views.selection import EVERY_JOB, Selection
from htmedic.views.trials import experience
from htmedic.views.wording.entries import plan
from htmedic.views.wording.holds import because, remedy
from htmedic.views.wording.requests import submit_line
from htmedic.views.wording.site_policy import remedy_by
from htmedic.views.wording.trials import AFTER_TRIALS

_WITH_ITS_DECISION = """
    jobs LEFT JOIN journal ON journal.id = (
        SELECT max(id) FROM journal
        WHERE (cluster, proc, schedd) = (jobs.cluster, jobs.proc, jobs.schedd) AND kind NOT IN ('notify', 'avoid', 'clear')
            AND occasion GLOB '5/' || coalesce(jobs.holds, 'None') || '/*' AND outcome != 'done'
    )
"""
_HELD = f"""
    SELECT jobs.schedd, jobs.cluster, jobs.proc, jobs.owner, since, hold_code, hold_subcode, jobs.reason, last_error,
        jobs.user, diagnosis, clues, hold_group, detail, {DECISION}, 1 AS jobs
    FROM {_WITH_ITS_DECISION}
"""
# A row for each set of jobs with one plan. Only a decision to do nothing is told with its reason.
_PLANS = f"""
    SELECT diagnosis, detail, {DECISION}, count(*) AS jobs FROM {_WITH_ITS_DECISION} WHERE hold_group = ? AND {{}}
    GROUP BY diagnosis, detail, rule, kind, outcome, attribute, after, iif(kind = 'none', reason_codes, NULL)
"""
_EXAMPLES = 5
_READ_OF_A_GROUP = 100
_LARGE_GROUP = 5000

# Gives the answer of a view, which may be the one that it last gave under this key.
Keep = Callable[[Hashable, Callable[[Reader], Any]], Any]


def hold_in(row: Row) -> Hold:
    return Hold.of(row["hold_code"], row["hold_subcode"], row["reason"], row["last_error"])


def meaning_in(row: Row) -> HoldMeaning:
    diagnosis = Diagnosis(*json.loads(row["diagnosis"]))
    clause = clues.clause if (clues := clues_from(row["clues"])) else None
    if clause and clause.subject.value == diagnosis.cause and not diagnosis.remedy:
        diagnosis = diagnosis._replace(remedy=remedy_by(clause))
    return HoldMeaning(
        cause=diagnosis.cause, summary=because(diagnosis.code, diagnosis.quoted), remedy=remedy(diagnosis)
    )


def holds(reader: Reader, selection: Selection = EVERY_JOB) -> Holds:
    where, parameters = with_owner_meant(reader, selection).sql()
    query = f"{_HELD} WHERE state = 'held' AND {where} ORDER BY jobs.schedd, jobs.cluster, jobs.proc"
    rows = list(select(reader.db, query, parameters))
    shared_ids = Counter((row["cluster"], row["proc"]) for row in rows)
    jobs, members = {}, defaultdict(list)
    for row in rows:
        job, is_alone = _held_job(row), shared_ids[row["cluster"], row["proc"]] == 1
        jobs[f"{row['cluster']}.{row['proc']}" if is_alone else job.id] = job
        members[job.group].append(row)
    groups = [_group(reader, each, each, Counter(row["owner"] or "?" for row in each)) for each in members.values()]
    return Holds(total=len(rows), groups=sorted(groups, key=lambda group: -group.count), jobs=jobs)


def hold_groups(
    reader: Reader,
    selection: Selection = EVERY_JOB,
    limit: int = 30,
    offset: int = 0,
    without: Container[str] = (),
    keep: Keep | None = None,
) -> HoldGroups:
    """The groups alone, largest first, summed in the store.

    `causes` counts every cause, also those that are not selected and those in `without`. The plans take a pass over
    each job's journal, so those of a large group come through `keep`. The counts are always fresh.
    """
    where, parameters = with_owner_meant(reader, selection.but(cause=None)).sql()
    causes, owners = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for key, owner, cause, count in reader.db.execute(
        f"SELECT hold_group, owner, cause, count(*) FROM jobs WHERE hold_group IS NOT NULL AND {where}"
        " GROUP BY hold_group, owner",
        parameters,
    ):
        causes[cause] += count
        if selection.cause in (None, cause) and cause not in without:
            owners[key][owner or "?"] += count
    oldest = f"SELECT serial FROM jobs WHERE hold_group = ? AND {where} ORDER BY since LIMIT {_READ_OF_A_GROUP}"
    groups = []
    for key in sorted(owners, key=lambda key: (-owners[key].total(), key))[offset : offset + limit]:
        rows = select(reader.db, f"{_HELD} WHERE serial IN ({oldest}) ORDER BY since", [key, *parameters])
        plans = partial(_plans, key, where, parameters)
        alike = keep(("plans", key, selection), plans) if keep and owners[key].total() > _LARGE_GROUP else plans(reader)
        groups.append(_group(reader, list(rows), alike, owners[key]))
    total = sum(each.total() for each in owners.values())
    return HoldGroups(total=total, causes=dict(causes.most_common()), group_count=len(owners), groups=groups)


def plans_for(reader: Reader, group: str, serials: Sequence[int]) -> dict[str, int]:
    """The `plans` of these jobs of a group."""
    plans = Counter[str]()
    for row in _plans(group, "jobs.serial IN (SELECT value FROM json_each(?))", [json.dumps(serials)], reader):
        plans[_plan_in(row)[0]] += row["jobs"]
    return dict(plans.most_common())


def _plans(group: str, where: str, parameters: Sequence[object], reader: Reader) -> list[Row]:
    return list(select(reader.db, _PLANS.format(where), [group, *parameters]))


def _held_job(row: Row) -> HeldJob:
    planned, line = _plan_in(row)
    return HeldJob.of(
        row,
        **vars(meaning_in(row)),
        id=job_id(row),
        group=row["hold_group"],
        plan=planned,
        reason=hold_in(row).reason,
        submit_line=line,
    )


def _common_summary(sample: Sequence[Row]) -> str:
    """Jobs with one reason can differ in what their ads add to it, such as an exit code."""
    first, *others = (Diagnosis(*json.loads(each)) for each in dict.fromkeys(row["diagnosis"] for row in sample))
    return because(first.code, first.quoted if all(each.quoted == first.quoted for each in others) else None)


def _plan_in(row: Row) -> tuple[str, str | None]:
    """With the line that its owner should put in the submit file, if there is one."""
    decision = decision_in(row) if row["kind"] else None
    change = decision.change if decision else None
    return plan(decision, row["detail"]), submit_line(change.attribute, change.after) if change else None


def _group(reader: Reader, sample: Sequence[Row], alike: Sequence[Row], owners: Counter[str]) -> HoldGroup:
    """`sample` has the group's oldest job. `alike` covers all its jobs: each row stands for so many `jobs`."""
    first, plans, lines = _held_job(sample[0]), Counter[str](), Counter[str]()
    for row in alike:
        planned, line = _plan_in(row)
        plans[planned] += row["jobs"]
        if line:
            lines[line] += row["jobs"]
    known = experience(reader, sample)
    says_to_retry = first.cause == Cause.TRANSIENT and not Diagnosis(*json.loads(sample[0]["diagnosis"])).remedy
    lasting = says_to_retry and {each.state for each in known.trials} == {"lasting"}
    return HoldGroup.of(
        first,
        remedy=AFTER_TRIALS if lasting else first.remedy,
        reason=fold_reason(first.reason),
        example=first.reason,
        summary=_common_summary([sample[0], *alike]),
        examples=[job_id(row) for row in sample[:_EXAMPLES]],
        count=owners.total(),
        oldest=min(row["since"] for row in sample),
        owners=dict(owners.most_common()),
        sampled=plans.total(),
        advised=sum(row["jobs"] for row in alike if row["outcome"] == Outcome.ADVISED),
        plans=dict(plans.most_common()),
        submit_lines=dict(lines.most_common()),
        experience=known,
    )
