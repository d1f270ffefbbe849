"""The clause that stopped a job, where its reason only quotes a policy's expression."""

from typing import NamedTuple

from htmedic.pool.ads import RUNNING
from htmedic.pool.clauses import HoldClause


class LastRun(NamedTuple):
    """Of a job that was removed while it ran. Each field is named as in its ad."""

    JobCurrentStartDate: float | None
    EnteredCurrentStatus: float | None
    RequestMemory: int | None
    MemoryUsage: int | None
    RequestDisk: int | None = None
    DiskUsage: int | None = None


def clause_in(reason: str | None, run: LastRun | None = None) -> HoldClause | None:
    """`run` tells which of several clauses was true."""
    if not reason or "expression '" not in reason:
        return None
    # Here, as reading a log would otherwise load the ClassAd library at every start.
    import classad2

    from htmedic.diagnosis.expressions.holding import BY_THE_JOB, quoted_clause, true_clause

    if run is None:
        return quoted_clause(reason)
    figures = {name: int(figure) for name, figure in run._asdict().items() if figure is not None}
    as_if_held = {"HoldReasonCode": BY_THE_JOB, "HoldReason": reason, "LastJobStatus": RUNNING}
    return true_clause(classad2.ClassAd(figures | as_if_held)) or quoted_clause(reason)


def follows_the_request(clause: HoldClause | None) -> bool:
    """False for a fixed limit and for one that a site's own attribute sets: a larger request lifts neither."""
    if clause is None or not clause.subject.is_resource:
        return True
    return (clause.attribute or "").lower() == f"request{clause.subject}"
