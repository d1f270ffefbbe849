"""For a job that fits no slot: which of its demands is at fault, and the least change after which it would fit one."""

from collections.abc import Iterable
from functools import reduce
from operator import and_
from typing import NamedTuple

from htmedic.diagnosis.expressions.syntax import (
    evaluated,
    number,
    references,
)
from htmedic.diagnosis.findings import Figure
from htmedic.schedd.idle import clauses, gpus, requests
from htmedic.schedd.idle.mends import (
    Fault,
    brief,
    command_behind,
    is_generated,
    request_command,
)
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.slots import Offers
from htmedic.schedd.idle.table import Rows, indexes_of

_MOST_FAULTS = 4
_NEARLY_ALL = 0.9
_DIVIDED = ("cpus", "memory", "disk", "gpus")  # among the jobs of a partitionable slot
# Of demands that fail only together, the last is the one to give up.
_GENERATED, _CUSTOM, _GPUS, _GPU_KIND, _WRITTEN, _CPUS, _MEMORY, _DISK = range(8)
_REQUEST_ORDER = {"requestgpus": _GPUS, "requestcpus": _CPUS, "requestmemory": _MEMORY, "requestdisk": _DISK}


class _Demand(NamedTuple):
    order: int
    subject: str  # a request's attribute, or a clause
    is_request: bool
    rows: Rows  # that meet it


def impossibility(offers: Offers, job: Applicant) -> dict[str, Figure] | None:
    """Figures, if no slot could ever satisfy the job's Requirements, whatever joined the pool."""
    found = clauses.always_false(offers, job) or clauses.contradiction(offers, job)
    return _figures(offers, job, found) if found else None


def overdue(offers: Offers, job: Applicant) -> dict[str, Figure] | None:
    found = clauses.overdue(offers, job)
    return _figures(offers, job, found) if found else None


def misfit(offers: Offers, job: Applicant, spellings: dict[str, str]) -> dict[str, Figure]:
    return _figures(offers, job, _first_fault(offers, job, spellings), spellings)


def _figures(
    offers: Offers, job: Applicant, first: Fault, spellings: dict[str, str] | None = None
) -> dict[str, Figure]:
    """Mends one fault after another. Edits are given only if the job then matches a slot that is here."""
    faults, mended = [first], job.edited(first.edits)
    while offers.present and faults[-1].edits and len(faults) < _MOST_FAULTS:
        if offers.match(mended).fits & offers.present:
            break
        faults.append(_first_fault(offers, mended, spellings or {}))
        mended = mended.edited(faults[-1].edits)
    figures = dict(first.figures)
    if others := [each.figures["subject"] for each in faults[1:] if each.figures["subject"] != figures["subject"]]:
        figures["also"] = list(dict.fromkeys(map(str, others)))
        sized = (each.figures for each in faults[1:] if each.figures["reason"] == "request")
        figures["also_largest"] = [f"{each['subject']}={each['largest']}" for each in sized if each["largest"]]
    matched = offers.match(mended)
    if matched.both & offers.present:
        figures |= _price(offers, faults, matched.both & offers.present)
        figures["edits"] = [f"{name}={source}" for name, source in _merged(each.edits for each in faults).items()]
    elif matched.fits & offers.present:
        figures["then_refused"] = True
    if matched.both & offers.present or not first.edits:
        figures["lines"] = [f"{name} = {value}" for name, value in _merged(each.lines for each in faults).items()]
    return figures


def _price(offers: Offers, faults: list[Fault], rows: Rows) -> dict[str, Figure]:
    """What the edits give up, and the resources of which the job then takes about all that one of `rows` has."""
    shared = all(offers.table.rows[index].get("partitionableslot") == "true" for index in indexes_of(rows))
    taken = [(name, amount) for each in faults for name, amount in each.takes.items() if name in _DIVIDED and shared]
    price = {
        "alters": [str(each.figures["instead"]) for each in faults if "instead" in each.figures],
        "drops": [str(each.figures["clause"]) for each in faults if each.figures.get("dropped")],
        "fills": [
            name
            for name, amount in taken
            if amount > 1 and amount >= _NEARLY_ALL * (offers.table.largest(name, rows) or 0)
        ],
    }
    return {name: list(dict.fromkeys(texts)) for name, texts in price.items() if texts}


def _merged(changes: Iterable[dict[str, str]]) -> dict[str, str]:
    return {name: value for each in changes for name, value in each.items()}


def _first_fault(offers: Offers, job: Applicant, spellings: dict[str, str]) -> Fault:
    demands = _demands(offers, job)
    culprit, kept = _culprit(demands, offers.present)
    if culprit.order == _GPU_KIND:  # it has the count in it
        kept = [each for each in kept if each.order != _GPUS]
    rows = _meeting(kept, offers.present)
    willing = offers.accepting(job, rows) or rows
    if culprit.is_request:
        fault = requests.fault(offers, job, culprit.subject, rows, willing)
    elif culprit.order == _GPU_KIND:
        fault = gpus.fault(offers, job, willing, spellings)
    else:
        fault = clauses.fault(offers, job, culprit.subject, willing, spellings)
    if culprit.rows:
        for each in list(kept):  # down to those that it cannot be had with
            if not _meeting([other for other in kept if other is not each], culprit.rows):
                kept.remove(each)
        fault.figures["together_with"] = [_named(job, each) for each in kept]
    elif culprit.is_request:
        resource = culprit.subject.removeprefix("request")
        here, anywhere = (offers.table.largest(resource, each) for each in (rows, offers.present))
        fault.figures["narrowed"] = here != anywhere
    else:
        fault.figures["narrowed"] = any(each.order != _GENERATED for each in kept)
    return fault


def _demands(offers: Offers, job: Applicant) -> list[_Demand]:
    """The job's clause on a request and the slots' own are one demand."""
    met: dict[tuple[int, str, bool], Rows] = {}
    for clause, failed in offers.failing(offers.demands(job), job, offers.present).items():
        named = [each.name for each in references(clause.source)]
        asked = [name for name in named if name.startswith("request") and name in job.sources]
        if "availablegpus" in named and "requiregpus" in named and "requiregpus" in job.sources:
            key = (_GPU_KIND, clause.source, False)
        elif asked and (clause.of_slot or is_generated(clause.source)):
            key = (_REQUEST_ORDER.get(asked[0], _CUSTOM), asked[0], True)
        elif clause.of_slot and (sized := [name for name in named if f"request{name}" in job.sources]):
            key = (_REQUEST_ORDER.get(f"request{sized[0]}", _CUSTOM), f"request{sized[0]}", True)
        else:
            key = (_GENERATED if clause.of_slot or is_generated(clause.source) else _WRITTEN, clause.source, False)
        met[key] = met.get(key, offers.present) & ~failed
    return sorted((_Demand(*key, rows) for key, rows in met.items()), key=lambda each: each.order)


def _meeting(demands: list[_Demand], among: Rows) -> Rows:
    return reduce(and_, (each.rows for each in demands), among)


def _culprit(demands: list[_Demand], present: Rows) -> tuple[_Demand, list[_Demand]]:
    """With the demands to keep: all the others if that is enough, and else as many as can be met together."""
    alone = [each for each in demands if not each.rows]
    for each in alone[:1] or reversed(demands):
        if _meeting(others := [other for other in demands if other is not each], present):
            return each, others
    kept: list[_Demand] = []
    for each in demands:
        if _meeting([*kept, each], present):
            kept.append(each)
    return next(each for each in (*alone, *demands) if each not in kept), kept


def _named(job: Applicant, demand: _Demand) -> str:
    if demand.is_request:
        return request_command(demand.subject, number(evaluated(demand.subject, job.ad)))
    if demand.order == _GPU_KIND:
        return f"require_gpus = {brief(job.sources['requiregpus'])}"
    return command_behind(demand.subject) or brief(demand.subject)
