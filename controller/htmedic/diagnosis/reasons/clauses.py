"""Which resource a clause of a hold or removal expression limits, from the attributes that it reads."""

import re

from htmedic.pool.holds import Cause

_MEASURES = {
    Cause.MEMORY: re.compile(r"\b(MemoryUsage|(Resident|Proportional)SetSize(Kb)?(_RAW)?|ImageSize(_RAW)?)\b", re.I),
    Cause.DISK: re.compile(r"\bDiskUsage(_RAW)?\b", re.I),
    Cause.RUNTIME: re.compile(
        r"\b(RemoteWallClockTime|JobCurrentStart(Executing)?Date|JobStartDate|ShadowBday|TotalJobRunTime)\b", re.I
    ),
}
_TIME_IN_STATE = re.compile(r"\bEnteredCurrentStatus\b", re.I)
_RUNNING = re.compile(r"\bJobStatus\s*(==|=\?=|is)\s*(2|RUNNING)\b", re.I)
_NOT_RUNNING = re.compile(r"\bJobStatus\s*(==|=\?=|is)\s*([15]|IDLE|HELD)\b", re.I)
_OTHER_MEASURE = re.compile(r"\b(Remote(User|Sys)Cpu|(Cpus|GPUs)\w*Usage|Num(Job|Shadow)Starts|JobRunCount)\b", re.I)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_CONNECTIVE = re.compile(r"&&|\|\||,|(?<!=)\?(?!=)")
_COMPARISON = re.compile(r"(.*?)([<>])(.*)", re.DOTALL)


def resource_of_clause(clause: str) -> Cause | None:
    """Memory, disk or run time, if the clause is true for a job that has used too much of that, and of nothing else."""
    clause = _STRING.sub('""', clause)
    if _NOT_RUNNING.search(clause) and not _RUNNING.search(clause):
        clause = _TIME_IN_STATE.sub("", clause)
    elif _RUNNING.search(clause):
        clause = _TIME_IN_STATE.sub("JobCurrentStartDate", clause)
    over: set[Cause] = set()
    for term in _CONNECTIVE.split(clause):
        if compared := _COMPARISON.match(term):
            left, sign, right = compared.groups()
            larger, smaller = (left, right) if sign == ">" else (right, left)
            if _OTHER_MEASURE.search(term) or _measured(smaller) - {Cause.RUNTIME}:
                return None
            over |= _measured(larger)
    if len(over) > 1:  # a time beside another resource is a period of grace
        over.discard(Cause.RUNTIME)
    return over.pop() if len(over) == 1 else None


def _measured(side: str) -> set[Cause]:
    return {cause for cause, measure in _MEASURES.items() if measure.search(side)}
