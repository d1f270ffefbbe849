"""For a job that fits only slots whose policy turns it away: the clause, and the attribute that would satisfy it."""

import re
from collections.abc import Iterator
from itertools import islice

from htmedic.diagnosis.expressions.syntax import (
    Plain,
    ad_of,
    by_nearness,
    evaluated,
    is_true,
    literals,
    number,
    references,
    written,
)
from htmedic.diagnosis.findings import Figure
from htmedic.schedd.idle.faults import misfit
from htmedic.schedd.idle.mends import brief, request_command
from htmedic.schedd.idle.seen import SlotRow
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.slots import Offers
from htmedic.schedd.idle.table import Clause, Rows, indexes_of

# Who the job is and what it is charged to are not even suggested, nor is what the schedd keeps.
_NOT_TO_EDIT = re.compile(
    r"owner|(os)?user|acct.*|accounting.*|.*project.*|.*group.*|x509.*|auth.*|scheduler|job(universe|status)|qdate"
    r"|num.*|last.*|clusterid|procid|globaljobid|cmd|imagesize|.*usage|niceuser|submitter.*|remote.*"
)
_OPT_IN = re.compile(r"(?i:want|opt_?in).*|(?i:allow|accept|use)[A-Z_].*")
_MOST_TRIED = 60
_MOST_KINDS = 8


def refusal(offers: Offers, job: Applicant, fitting: Rows) -> dict[str, Figure]:
    failed = offers.failing(offers.policies, job, fitting)
    reaches = {clause: offers.table.reach(clause, job) for clause in failed}
    about_job = {clause for clause, reach in reaches.items() if any(_is_of_job(offers, clause, n) for n in reach.job)}
    kinds = sorted(_kinds(failed, fitting), key=lambda kind: (len(about_job.intersection(kind[0])), len(kind[0])))
    clauses, slot = kinds[0][0], offers.table.rows[kinds[0][1]]
    if not about_job.intersection(clauses):
        closed: dict[str, Figure] = {"reason": "closed", "clause": brief(clauses[0].source), "node": node_of(slot)}
        kinds = [kind for kind in kinds if about_job.issuperset(kind[0])]
        if not kinds:
            return closed
    for some, index in kinds:
        edits = _edits(offers, job, some, offers.table.rows[index])
        if edits and offers.match(job.edited(edits)).both & offers.present:
            figures = _figures(offers, job, some[0], offers.table.rows[index])
            if all(_is_harmless(offers, job, name, source) for name, source in edits.items()):
                return figures | {
                    "edits": [f"{name}={source}" for name, source in edits.items()],
                    "lines": [_line(name, source) for name, source in edits.items()],
                }
            figures["wanted"] = [f"{name} = {brief(source)}" for name, source in edits.items()]
            return figures | _smaller(offers, job)
    clause = next(each for each in kinds[0][0] if each in about_job)
    return _figures(offers, job, clause, offers.table.rows[kinds[0][1]]) | _smaller(offers, job)


def _is_harmless(offers: Offers, job: Applicant, name: str, source: str) -> bool:
    """A lower request for a resource, or an opt-in that the job has not declined. Any other edit may make it lie."""
    if name.lower().startswith("request"):
        return offers.table.is_resource(name.lower().removeprefix("request"))
    return source == "true" and name.lower() not in job.sources and bool(_OPT_IN.fullmatch(name))


def _smaller(offers: Offers, job: Applicant) -> dict[str, Figure]:
    """The request with which it would fit one of the slots that do take it, if that is all that it lacks."""
    willing = offers.accepting(job, offers.present)
    found = misfit(offers.only(willing), job, {}) if willing else {}
    if (
        found.get("reason") == "request"
        and found["largest"]
        and "edits" in found
        and not found.keys() & {"also", "meant"}
    ):
        return {name: found[name] for name in ("subject", "largest", "edits", "lines", "fills") if name in found}
    return {}


def node_of(slot: SlotRow) -> str:
    return brief(slot.get("machine", "").strip('"'))


def _is_of_job(offers: Offers, clause: Clause, name: str) -> bool:
    """A bare name that only some slots have is theirs."""
    return not offers.table.has(name) or any(each[:2] == ("target", name) for each in references(clause.source))


def _kinds(failed: dict[Clause, Rows], rows: Rows) -> Iterator[tuple[list[Clause], int]]:
    """The different sets of clauses that fail, each with one row where they do."""
    for _ in range(_MOST_KINDS):
        if not rows:
            return
        index = next(indexes_of(rows))
        yield [clause for clause, some in failed.items() if some >> index & 1], index
        same = rows
        for some in failed.values():
            same &= some if some >> index & 1 else ~some
        rows &= ~same


def _sources(offers: Offers, job: Applicant, clause: Clause, slot: SlotRow) -> list[str]:
    return [clause.source, *(slot[name] for name in offers.table.reach(clause, job).slot if name in slot)]


def _asked_about(offers: Offers, job: Applicant, clause: Clause, slot: SlotRow) -> list[str]:
    named = [each for source in _sources(offers, job, clause, slot) for each in references(source)]
    of_job = (each for each in named if each.scope == "target" or not (each.scope or each.name in slot))
    return list({each.name: each.spelt for each in of_job if each.name != "currenttime"}.values())


def _figures(offers: Offers, job: Applicant, clause: Clause, slot: SlotRow) -> dict[str, Figure]:
    names = _asked_about(offers, job, clause, slot)[:3]
    has = [f"{name} = {brief(job.sources[name.lower()])}" for name in names if name.lower() in job.sources]
    lacks = [name for name in names if name.lower() not in job.sources]
    return {"reason": "policy", "clause": brief(clause.source), "has": has, "lacks": lacks}


def _edits(offers: Offers, job: Applicant, clauses: list[Clause], slot: SlotRow) -> dict[str, str]:
    """For each clause, one attribute set to a value that the clause or the slot mentions."""
    edits: dict[str, str] = {}
    for clause in clauses:
        ad = ad_of({name: slot[name] for name in offers.table.reach(clause, job).slot if name in slot})
        mentioned = [each for source in _sources(offers, job, clause, slot) for each in literals(source)]
        names = (name for name in _asked_about(offers, job, clause, slot) if not _NOT_TO_EDIT.fullmatch(name.lower()))
        tries = ({name: written(each)} for name in names for each in _candidates(job, name, mentioned))
        for change in sorted(islice(tries, _MOST_TRIED), key=lambda n: not _is_harmless(offers, job, *min(n.items()))):
            if is_true(clause.source, ad, job.edited(edits | change).ad):
                edits |= change
                break
    return edits


def _candidates(job: Applicant, name: str, mentioned: list[Plain]) -> list[Plain]:
    current = evaluated(name, job.ad)
    numbers = {found + step for each in mentioned if (found := number(each)) is not None for step in (0, -1, 1)}
    nearest = list[Plain](by_nearness(numbers, number(current) or 0))
    if name.lower().startswith("request"):  # never more than it needs, to get onto nodes that are kept for others
        return [each for each in nearest if 0 < (number(each) or 0) < (number(current) or 0)]
    texts = [part for each in mentioned if isinstance(each, str) for part in (*re.split(r"\s*,\s*", each), each)]
    if number(current) is not None:
        return nearest
    return [*texts, *([] if any(mentioned) else [True, False]), *reversed(nearest), True, False]


def _line(name: str, source: str) -> str:
    return request_command(name.lower(), float(source)) if name.lower().startswith("request") else f"+{name} = {source}"
