"""For a job that wants a kind of GPU that no slot has enough of: the property at fault, and the best on offer."""

import re

import classad2

from htmedic.diagnosis.expressions.syntax import (
    all_of,
    comparison,
    evaluated,
    number,
    operands,
    readable,
    reference,
    references,
    renamed,
    written,
)
from htmedic.diagnosis.findings import Figure
from htmedic.schedd.idle.mends import Fault, brief
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.slots import Offers
from htmedic.schedd.idle.table import Clause, Rows, indexes_of

_COMMANDS = {
    "gpusmincapability": "gpus_minimum_capability",
    "gpusmaxcapability": "gpus_maximum_capability",
    "gpusminmemory": "gpus_minimum_memory",
    "gpusminruntime": "gpus_minimum_runtime",
}
_ENOUGH = Clause("countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs")
_SHOWN_VALUES = 4


def fault(offers: Offers, job: Applicant, rows: Rows, spellings: dict[str, str]) -> Fault:
    """`rows` meet its other demands."""
    clauses = list(operands(job.sources["requiregpus"], "&&"))
    asked = int(number(evaluated("RequestGPUs", job.ad)) or 1)

    def is_met(edits: dict[str, str]) -> bool:
        return bool(offers.table.satisfying(_ENOUGH, job.edited(edits)) & rows)

    if count := next((n for n in range(min(asked - 1, 64), 0, -1) if is_met({"RequestGPUs": str(n)})), None):
        figures: dict[str, Figure] = {"reason": "request", "subject": "request_gpus", "asked": asked, "largest": count}
        figures["of_kind"] = brief(job.sources["requiregpus"])
        return Fault(figures, {"RequestGPUs": str(count)}, {"request_gpus": str(count)}, {"gpus": count})
    lists = {offers.table.rows[index].get("availablegpus", "") for index in indexes_of(rows)}
    gpus = [classad2.ClassAd(each) for each in {gpu for each in lists for gpu in re.findall(r"\[.*?\](?=[,}])", each)}]
    if not gpus:
        return Fault({"reason": "gpu_kind", "subject": "require_gpus", "clause": brief(job.sources["requiregpus"])})
    # A clause that fails by itself, or else the last of those that fail together.
    end = next((n for n in range(1, len(clauses)) if not is_met({"RequireGPUs": all_of(clauses[:n])})), len(clauses))
    clause = next((each for each in clauses if not is_met({"RequireGPUs": each})), clauses[end - 1])
    others = [each for each in clauses if each != clause]
    kept = others if is_met({"RequireGPUs": all_of(others)}) else []
    figures = {"reason": "gpu_kind", "subject": "require_gpus", "clause": brief(clause)}
    for each in references(clause):
        if meant := spellings.get(each.name):
            return _rewritten(
                figures | {"reason": "misspelt", "name": each.spelt, "meant": meant},
                [*others, renamed(clause, each.name, meant)],
            )
    compared = comparison(clause)
    if compared and reference(compared.left) and compared.operator not in ("!=", "=!="):
        left, operator, right = compared
        operator, wanted = {">": ">=", "<": "<="}.get(operator, operator), evaluated(right, job.ad)
        values = {found for gpu in gpus if (found := evaluated(left, gpu)) is not None}
        by_nearness = sorted(values, key=lambda each: (abs((number(each) or 0) - (number(wanted) or 0)), str(each)))
        usable = [n for n in by_nearness if is_met({"RequireGPUs": all_of([*kept, f"{left} {operator} {written(n)}"])})]
        if usable and wanted is not None:
            shown = [brief(written(each)) for each in usable[: 1 if operator[0] in "<>" else _SHOWN_VALUES]]
            figures |= {"name": left, "values": shown, "clause": brief(f"{left} {compared.operator} {written(wanted)}")}
            figures |= {"operator": operator, "instead": brief(f"{left} {operator} {written(usable[0])}")}
            if command := _COMMANDS.get(right.lower()):
                line = _runtime(usable[0]) if command == "gpus_minimum_runtime" else written(usable[0])
                return Fault(figures | {"subject": command}, {right: written(usable[0])}, {command: line})
            others.append(f"{left} {operator} {written(usable[0])}")
    return _rewritten(figures | {"dropped": "instead" not in figures}, others)


def _rewritten(figures: dict[str, Figure], clauses: list[str]) -> Fault:
    own = [each for each in clauses if not any(name in each.lower() for name in _COMMANDS)]
    return Fault(figures, {"RequireGPUs": readable(all_of(clauses))}, {"require_gpus": readable(all_of(own))})


def _runtime(version: object) -> str:
    """A GPU gives CUDA 12.4 as 12040."""
    major, minor = divmod(int(number(version) or 0), 1000)
    return f"{major}.{minor // 10}"
