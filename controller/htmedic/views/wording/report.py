"""The report as sections of rows, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from htmedic.views.answers.report import Figure, Period, PoolReport, RepairFigures
from htmedic.views.periods import RESTART_S
from htmedic.views.selection import literal
from htmedic.views.wording.repairs import fate_text
from htmedic_protocol.text import counted
from htmedic_protocol.units import format_duration

_MOST_ROWS = 10
_SMALLEST = 0.001
_CAUSES = {
    "user": "held on purpose",
    "spooling": "spooling input",
    "runtime": "run time",
    "transient": "a passing fault",
    "permanent": "a lasting fault",
    "unknown": "not recognised",
}
_UNUSED = (
    ("gb_hours", "Memory", "GB-hours"),
    ("core_hours", "Cores", "core-hours"),
    ("gpu_hours", "GPUs", "GPU-hours"),
)


class ReportLine(NamedTuple):
    label: str
    figure: Figure
    depth: int = 1
    repairs: Mapping[str, object] | None = None  # the journal's filters for what it counts


class ReportSection(NamedTuple):
    key: str
    title: str
    remark: str
    lines: list[ReportLine]


def coverage_notes(current: Period, previous: Period) -> list[str]:
    notes = []
    for name, period in (("this period", current), ("the period before", previous)):
        if period.coverage == "none":
            notes.append(f"htmedic has no record of {name}.")
        elif period.coverage == "part":
            share = f"{format_duration(period.watched_s)} of the {format_duration(period.until - period.since)}"
            notes.append(f"The records cover only {share} of {name}, so its figures (*) may fall short.")
        elif (missing_s := period.until - period.since - period.watched_s) > RESTART_S:
            notes.append(
                f"The records lack {format_duration(missing_s)} of {name}. That is within 1%, so it counts as whole."
            )
    comparable = current.coverage == previous.coverage == "whole"
    return notes if comparable else [*notes, "No change is shown, as that takes two whole periods."]


def amount_text(amount: float | None, period: Period) -> str:
    if amount is None:
        return "no record" if period.coverage == "none" else "none seen*"
    return _number(amount) + "*" * (period.coverage == "part")


def change_text(figure: Figure) -> str:
    if figure.change is None:
        return ""
    if not figure.change:
        return "same"
    share = figure.change / figure.previous if figure.previous else 0
    percent = f" ({share:+,.0%})" if 0.005 < abs(share) < 100 else ""
    if abs(figure.change) < _SMALLEST:
        return f"{'up' if figure.change > 0 else 'down'} {_number(abs(figure.change))}{percent}"
    return f"{'+' if figure.change > 0 else '-'}{_number(abs(figure.change))}{percent}"


def _number(amount: float) -> str:
    if isinstance(amount, int) or amount >= 100 or not amount:
        return f"{amount:,.0f}"
    return f"{amount:.1f}" if amount >= 1 else f"{amount:.3f}" if amount >= _SMALLEST else f"<{_SMALLEST}"


def sections(report: PoolReport) -> list[ReportSection]:
    of_the_pool = [] if report.owner else [_bad_nodes(report)]
    return [*_holds(report), _repairs(report), _kills(report), *_waste(report), *of_the_pool]


def _has_any(figure: Figure) -> bool:
    return bool(figure.current or figure.previous)


def _holds(report: PoolReport) -> Iterator[ReportSection]:
    for key, title, remark in (
        ("holds", "Holds, by cause", "Each counts in the period in which it began."),
        ("held_hours", "Time spent held, in job-hours", "A hold that spans both periods is split between them."),
    ):
        lines = [
            ReportLine(_CAUSES.get(cause, cause), getattr(each, key)) for cause, each in report.holds_by_cause.items()
        ]
        yield ReportSection(
            key, title, remark, [ReportLine("All causes", getattr(report.holds, key), 0), *_largest(lines, "cause")]
        )


def _repairs(report: PoolReport) -> ReportSection:
    lines = list(_fates("All repairs", report.repairs, {}))
    for rule, figures in report.repairs_by_rule.items():
        lines += _fates(f"Rule {rule}", figures, {"rule": literal(rule)}) if _has_any(figures.repairs) else ()
    if _has_any(report.repairs_by_hand.repairs):
        lines += _fates("By hand", report.repairs_by_hand, {"by_hand": "true"})
    remark = "Each repair counts once, so a job can count twice. Those of this period have had less time to finish."
    return ReportSection("repairs", "Repairs, and what came of them", remark, lines)


def _fates(label: str, figures: RepairFigures, filters: Mapping[str, object]) -> Iterator[ReportLine]:
    yield ReportLine(label, figures.repairs, 0, {**filters, "repairs": "true"})
    for fate, figure in figures.fates.items():
        if _has_any(figure):
            yield ReportLine(fate_text(fate), figure, 1, {**filters, "fate": fate})


def _kills(report: PoolReport) -> ReportSection:
    usage = report.usage
    lost = [ReportLine(f"{unit} lost", getattr(usage, f"lost_{key}")) for key, _, unit in _UNUSED]
    lines = [ReportLine("Attempts killed", usage.kills, 0), *(line for line in lost if _has_any(line.figure))]
    return ReportSection(
        "kills", "Work lost to memory kills", "All that those attempts had reserved until the kill.", lines
    )


def _waste(report: PoolReport) -> Iterator[ReportSection]:
    for key, resource, unit in _UNUSED:
        reserved, unused = getattr(report.usage, key), f"unused_{key}"
        if key == "gpu_hours" and not _has_any(reserved):
            continue
        owners = [ReportLine(owner or "?", getattr(each, unused)) for owner, each in report.usage_by_owner.items()]
        totals = [
            ReportLine("Reserved", reserved, 0),
            ReportLine("Measured as unused", getattr(report.usage, unused), 0),
        ]
        remark = "By attempts that ended in the period. What was not measured does not count as unused."
        yield ReportSection(
            unused, f"{resource} left unused, in {unit}, by owner", remark, totals + _largest(owners, "owner")
        )


def _bad_nodes(report: PoolReport) -> ReportSection:
    nodes = [ReportLine(f"{each.node} ({each.kind.replace('_', ' ')})", each.failures) for each in report.bad_nodes]
    lines = [ReportLine("Nodes found at fault", report.bad_node_count, 0), *_largest(nodes, "node")]
    return ReportSection("bad_nodes", "Bad nodes", "Beside each node, the attempts that failed there.", lines)


def _largest(lines: list[ReportLine], noun: str) -> list[ReportLine]:
    """The rest become one line, so that they still add up."""
    lines = [line for line in lines if _has_any(line.figure)]
    lines.sort(key=lambda line: (-(line.figure.current or 0), -(line.figure.previous or 0)))
    if not (rest := lines[_MOST_ROWS:]):
        return lines
    known = {name: [getattr(line.figure, name) for line in rest] for name in Figure.model_fields}
    sums = {name: sum(filter(None, each)) if set(each) != {None} else None for name, each in known.items()}
    return [*lines[:_MOST_ROWS], ReportLine(counted(len(rest), f"other {noun}"), Figure(**sums))]
