"""The schedd's own limits, and the jobs that it runs itself, in the local and scheduler universes."""

from htmedic.diagnosis.expressions.syntax import is_opaque, is_true, operands, references, sources_of, written
from htmedic.diagnosis.findings import Finding, finding
from htmedic.diagnosis.idle import IdleCode, IdleJob
from htmedic.schedd.idle.faults import misfit
from htmedic.schedd.idle.mends import brief
from htmedic.schedd.idle.shapes import Applicant
from htmedic.schedd.idle.slots import Offers
from htmedic.schedd.idle.surroundings import Surroundings
from htmedic.schedd.values import integer, value
from htmedic.schedd.versions import parse_version

SCHEDULER_UNIVERSE, LOCAL_UNIVERSE = 7, 12
_TEXTS = ("ARCH", "OPSYS", "OPSYSANDVER")
_NUMBERS = {"memory": "DETECTED_MEMORY", "cpus": "DETECTED_CPUS", "opsysver": "OPSYSVER"}
_ANY_DISK = str(1 << 50)  # it tells nobody how much it has


def schedd_limit(job: IdleJob, around: Surroundings) -> Finding | None:
    ad = around.schedd
    most, running = integer(ad, "MaxJobsRunning"), integer(ad, "TotalRunningJobs")
    if most is not None and running is not None and running >= most >= 0:
        return finding(IdleCode.LIMIT.value, reason="max_jobs_running", size=most)
    if value(ad, "SwapSpaceExhausted") is True:
        return finding(IdleCode.LIMIT.value, reason="swap")
    if value(ad, "CurbMatchmaking") is True:
        return finding(IdleCode.LIMIT.value, reason="curbed", clause=brief(repr(ad.lookup("CurbMatchmaking"))))
    for name in filter(None, (job.user, job.project)):
        if (cap := around.owners_limits.get(name.lower())) and cap.used >= cap.size:
            return finding(IdleCode.LIMIT.value, reason="owner_jobs", name=name, size=cap.size)
    return None


def on_access_point(job: IdleJob, applicant: Applicant, around: Surroundings) -> Finding:
    """Its Requirements are tested against an ad that the schedd makes up for the purpose, and does not publish."""
    if not (around.schedd_settings and around.schedd):
        return finding(IdleCode.UNSETTLED.value, reason="collector")
    row = sources_of(around.schedd) | {"disk": _ANY_DISK}
    row |= {name.lower(): written(around.schedd_settings[name]) for name in _TEXTS}
    row |= {name: written(around.schedd_number(setting) or 1 << 30) for name, setting in _NUMBERS.items()}
    if memory_mb := around.schedd_number("MEMORY"):
        row["memory"] = written(memory_mb)
    if (version := parse_version(row.get("condorversion", ""))) and not version.offers_cores_to_local_jobs:
        row["cpus"] = "1"
    offers = Offers([], [row], [])
    if not offers.match(applicant).fits:
        return Finding(IdleCode.NEVER_MATCHES.value, misfit(offers, applicant, {}) | {"on_access_point": True})
    if opaque := offers.opaque(applicant, offers.present):
        return finding(IdleCode.UNSETTLED.value, reason="opaque", clause=brief(opaque.source))
    kind = "Scheduler" if job.universe == SCHEDULER_UNIVERSE else "Local"
    setting = f"START_{kind.upper()}_UNIVERSE"
    for clause in operands(row.get(f"start{kind.lower()}universe", "true"), "&&"):
        named = [each.name for each in references(clause)]
        unknown = any(name not in row and name not in applicant.sources for name in named)
        if not (unknown or is_opaque(clause) or is_true(clause, around.schedd, applicant.ad)):
            return finding(IdleCode.LIMIT.value, reason="universe", name=setting, clause=brief(clause))
    most = around.schedd_number("MAX_RUNNING_SCHEDULER_JOBS_PER_OWNER")
    if job.universe == SCHEDULER_UNIVERSE and most is not None and around.running_dags[job.user] >= most >= 0:
        return finding(IdleCode.LIMIT.value, reason="owner_dags", name=job.user, size=most)
    return finding(IdleCode.WAITING.value, reason="schedd_turn")
