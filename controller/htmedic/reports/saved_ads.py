"""Job ads from the saved output of condor_q. A file that cannot answer for the holds is refused, with the cause."""

import re
from collections import Counter
from collections.abc import Sequence

from htmedic.pool.ads import COMPLETED, HELD, REMOVED
from htmedic.pool.inspections import Inspection
from htmedic.reports.dumps import bracketed, long_form, tables
from htmedic.reports.dumps.dump import GOOD_COMMAND, Dump
from htmedic.reports.dumps.unpacking import unpacked
from htmedic.schedd.ads import inspection
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import has, integer, text
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.text import counted, decode, printable

# The first line that starts one of these decides the form of the whole file. Only a file with none may be a table.
_FORMS = {
    "long": (long_form.START, long_form.read_long),
    "json": (bracketed.JSON_START, bracketed.read_json),
    "new": (bracketed.NEW_START, bracketed.read_new),
    "xml": (bracketed.XML_START, bracketed.read_xml),
}
_FIRST_AD = re.compile(
    r"^[^\S\n]*(?:" + "|".join(f"(?P<{form}>{start})" for form, (start, _) in _FORMS.items()) + ")",
    re.MULTILINE | re.VERBOSE,
)
_EVENT = re.compile(r"^\d{3} \(\d+\.\d+\.\d+\) |EventTypeNumber", re.MULTILINE)
_BARE_ROW = re.compile(
    r'^[^\S\n]*(\d+[.\s,]+\d+\b|"?\S+#\d+\.\d+#|"?(Error from|via condor_hold|Transfer \w+ files))', re.MULTILINE
)
_COMPLAINT = re.compile(r"^Error: .{1,200}", re.MULTILINE)
_ANALYSIS = re.compile(r"^The Requirements expression for job |^\d+\.\d+: +(Job is held|Run analysis)", re.MULTILINE)
_HISTORY_BANNER = re.compile(r"^\*\*\* (Offset|ProcId) = ", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[mKhl]")
_UNNAMED_SCHEDD = "schedd"
_FEWEST_IN_A_WHOLE_AD = 40


def read_saved_ads(
    content: bytes, name: str, conditions: Sequence[str] = (), attributes: Sequence[str] = ()
) -> tuple[list[tuple[str, Inspection]], list[str]]:
    """Each job with its schedd's name, and warnings about what was left out."""
    dump = Dump(name)
    saved = _plain_text(unpacked(content, name))
    if first := _FIRST_AD.search(saved):
        _FORMS[str(first.lastgroup)][1](saved, dump)
    else:
        tables.read_table(saved, dump)
    jobs = _jobs(dump, conditions, attributes)
    if not jobs:
        _refuse_unless_the_queue_was_empty(dump, saved)
    _check_for_history(dump, saved, [job for _, job in jobs])
    _check_the_holds(dump, [job for _, job in jobs if job.ad.status == HELD])
    return jobs, dump.warnings()


def _plain_text(content: bytes) -> str:
    """Without what Windows, a terminal, grep or a mail program adds."""
    saved = decode(content).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").replace("\xa0", " ")
    return _COLOUR.sub("", saved).replace("\ufeff", "")  # files that were joined each bring a byte-order mark


def _jobs(dump: Dump, conditions: Sequence[str], attributes: Sequence[str]) -> list[tuple[str, Inspection]]:
    jobs: dict[tuple[str, int, int], Inspection] = {}
    nameless, unusable = Counter[tuple[int, int]](), 0
    for banner, ad in dump.ads:
        schedd = _complete(ad) or banner
        job = inspection(ad, conditions=conditions, attributes=attributes)
        if job is None:
            unusable += 1
            continue
        if schedd is None:  # -global prints no banners between ads, and two schedds may use one id
            nameless[job.ad.local_id] += 1
            times = nameless[job.ad.local_id]
            schedd = _UNNAMED_SCHEDD + (str(times) if times > 1 else "")
        jobs[schedd, *job.ad.local_id] = job
    if unusable:
        dump.remarks.append(f"left out {counted(unusable, 'ad')} with no ClusterId, ProcId or JobStatus")
    if repeats := len(dump.ads) - unusable - len(jobs):
        dump.remarks.append(f"left out {counted(repeats, 'ad')} of jobs that come again later in the file")
    if shared := sum(times > 1 for times in nameless.values()):
        dump.remarks.append(f"took {counted(shared, 'repeated id')} for jobs of other schedds; GlobalJobId would tell")
    return [(schedd, job) for (schedd, _, _), job in jobs.items()]


def _complete(ad: ClassAd) -> str | None:
    """Fills in what a dump made with -attributes can do without. Returns the schedd's name."""
    if not has(ad, "JobStatus") and (integer(ad, "HoldReasonCode") is not None or text(ad, "HoldReason")):
        ad["JobStatus"] = HELD
    try:
        job_id = parse_job_id(text(ad, "GlobalJobId") or "")
    except ValueError:
        return None
    if "ProcId" not in ad and job_id.proc is not None:
        ad["ClusterId"], ad["ProcId"] = job_id.cluster, job_id.proc
    return job_id.schedd


def _refuse_unless_the_queue_was_empty(dump: Dump, saved: str) -> None:
    ads = [ad for _, ad in dump.ads]
    if _EVENT.search(saved):
        raise HtmedicError(
            f"{dump.name} is an event log, which htmedic logs summary reads; for --ads, save the output of {GOOD_COMMAND}"
        )
    if dump.cut_short or dump.ends_early:
        raise dump.refusal("is cut short before the end of its first job's ad")
    if dump.silent_schedds:
        raise dump.refusal(
            f"holds only condor_q's complaint that it could not reach {printable(dump.silent_schedds[0])}"
        )
    if complaint := _COMPLAINT.search(saved):
        raise dump.refusal(f'holds no job ads, but the command\'s own "{printable(complaint[0])}"')
    if _ANALYSIS.search(saved):
        raise dump.refusal("holds no job ads, but the prose of condor_q -analyze")
    if kind := next((kind for ad in ads if (kind := text(ad, "MyType")) not in (None, "Job")), None):
        raise dump.refusal(f"holds no job ads, but {printable(kind)} ads, as from condor_status")
    if any(has(ad, "LastHoldReason") or has(ad, "RemoveReason") for ad in ads):
        raise dump.refusal("tells only of holds that are over, as condor_history does")
    if any(has(ad, "JobStatus") for ad in ads):
        lacking = " and ".join(name for name in ("ClusterId", "ProcId") if all(integer(ad, name) is None for ad in ads))
        raise dump.refusal(f"has ads with no number for {lacking or 'JobStatus'}")
    if any("ClusterId" in ad for ad in ads):
        raise dump.refusal("has ads with no JobStatus, HoldReason or HoldReasonCode")
    if not ads and _BARE_ROW.search(saved):
        raise dump.refusal("has columns with no names, as from -af or -format")
    if ads or dump.stray_lines:
        raise dump.refusal("holds no job ads")


def _check_for_history(dump: Dump, saved: str, jobs: list[Inspection]) -> None:
    """An answer of "0 held jobs" would be taken for news of the queue.

    A whole ad from condor_q has a ServerTime. With -attributes, its finished jobs look like condor_history's.
    """
    ads = [ad for _, ad in dump.ads]
    if not jobs or any(has(ad, "ServerTime") for ad in ads):
        return
    if all(has(ad, "EpochWriteDate") for ad in ads):
        raise dump.refusal("has the past runs of condor_history -epochs, which do not say what is held now")
    if any(job.ad.status not in (REMOVED, COMPLETED) for job in jobs):
        return
    finished = f"has only {counted(len(jobs), 'finished job')}, as from condor_history"
    if _HISTORY_BANNER.search(saved) or (not dump.ends_early and all(map(_is_whole, ads))):
        raise dump.refusal(f"{finished}, which does not say what is held now")
    dump.remarks.append(f"{finished}; for what is held now, save the output of {GOOD_COMMAND}")


def _is_whole(ad: ClassAd) -> bool:
    return has(ad, long_form.IN_WHOLE_ADS) and len(ad) >= _FEWEST_IN_A_WHOLE_AD


def _check_the_holds(dump: Dump, held: list[Inspection]) -> None:
    lacking = Counter((job.ad.hold_code is None, job.ad.reason is None) for job in held)
    if neither := lacking[True, True]:
        dump.remarks.append(
            f"with no HoldReason or HoldReasonCode for {counted(neither, 'job')}, the cause is unknown; "
            f"{GOOD_COMMAND} has both"
        )
    if no_code := lacking[True, False]:
        dump.remarks.append(
            f"with no HoldReasonCode for {counted(no_code, 'job')}, the cause is from the text alone and the plan "
            f"may not be htmedic's real one; {GOOD_COMMAND} has the codes"
        )
    if no_reason := lacking[False, True]:
        dump.remarks.append(f"with no HoldReason for {counted(no_reason, 'job')}, the cause is from the code alone")
