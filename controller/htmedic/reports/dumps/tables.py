"""Tables with headings: that of `condor_q -held`, and those of `-af:h`. The others say nothing of holds."""

import re
import time
from contextlib import suppress
from datetime import datetime

from htmedic.pool.ads import HELD
from htmedic.reports.dumps.dump import Dump, is_harmless
from htmedic.reports.dumps.printed_values import printed_ad

_OWN_HEADINGS = re.compile(r"\s*(ID|OWNER)\s+(OWNER|BATCH_NAME|CODE/SUB)\b")
_NAMES_ONLY = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TELLING = {"clusterid", "globaljobid", "jobstatus", "holdreason", "holdreasoncode", "lastholdreason"}
_HELD_ROW = re.compile(
    r"\s*(?P<ID>\d+\.\d+)\s+(?P<Owner>\S+)\s+(?P<since>\d+/\d+\s+\d+:\d+|\S+)\s+(?P<HoldReason>.*)", re.ASCII
)
_CODES = re.compile(r"(\d+)(?:/(-?\d+))?(?:\s+|$)(.*)", re.ASCII)
_NUMBER_COLUMN = re.compile(
    r"id|num.*|.*(clusterid|procid|code|status|cpus|gpus|usage|provisioned|date|universe|size|_raw|duration|time)"
    r"|request(memory|disk)|dagmanjobid"
)
_NUMBER = re.compile(r"-?[\d.]+([eE][-+]?\d+)?|undefined")
_WORD_COLUMNS = ("owner", "user", "globaljobid", "remotehost", "lastremotehost")


def read_table(saved: str, dump: Dump) -> None:
    """Each schedd has its own banner and headings."""
    headings, headings_at = "", 0
    lines = saved.split("\n")
    for number, line in enumerate(lines, 1):
        if _is_headings(line):
            headings, headings_at = line.rstrip(), number
            _check_headings(headings, dump)
        elif headings and not line.startswith("--") and (values := _row(line, headings)):
            dump.add(printed_ad(values, dump))
        elif number == len(lines) and headings and line.strip() and not is_harmless(line):
            dump.cut_short = True
        else:
            dump.pass_over(line, number)
    if headings and not dump.ads and (misfit := next((at for at in dump.stray_lines if at > headings_at), None)):
        raise dump.refusal(f"has a table whose row at line {misfit} does not fit its headings")
    if dump.ads:
        dump.doubt_the_end(saved)
    if dump.ads and "HOLD_REASON" in headings:
        dump.remarks.append("a table has no requests or policies, and a terminal cuts its reasons; -long has them all")


def _is_headings(line: str) -> bool:
    names = line.lower().replace(",", " ").split()
    is_from_af = not _TELLING.isdisjoint(names) and all(map(_NAMES_ONLY.fullmatch, names)) and not is_harmless(line)
    return is_from_af or bool(_OWN_HEADINGS.match(line))


def _check_headings(headings: str, dump: Dump) -> None:
    names = headings.split()
    if "," in headings:
        raise dump.refusal("has commas between its columns, as from -af:h, and a reason's own commas look the same")
    if "OLDEST_JOB_ID" in names:
        raise dump.refusal("is the table of condor_q -hold-codes, which counts jobs and does not list them")
    if _OWN_HEADINGS.match(headings) and "HOLD_REASON" not in names:
        tool = "condor_history" if "COMPLETED" in names else "condor_q"
        raise dump.refusal(f"is a table of {tool} that does not say why jobs are held")
    if "HOLD_REASON" not in names and "\t" not in headings and len(wide := _wide_columns(names)) > 1:
        raise dump.refusal(f"is from -af:h, where {wide[0]} cannot be told from {wide[1]}, as both may have spaces")


def _row(line: str, headings: str) -> dict[str, str] | None:
    names = headings.split()
    if "HOLD_REASON" in names:
        return _held_row(line, "CODE/SUB" in names)
    cells = [cell.strip() for cell in line.rstrip().split("\t")] if "\t" in headings else _cells(line, names)
    if len(cells) != len(names):
        return None
    row = dict(zip(names, cells, strict=True))
    numbers = (cell for name, cell in row.items() if _NUMBER_COLUMN.fullmatch(name.lower()))
    return row if all(map(_NUMBER.fullmatch, numbers)) else None


def _cells(line: str, names: list[str]) -> list[str]:
    """Columns are not kept in line, so only one may have spaces in it: it gets what the others leave."""
    wide = _wide_columns(names)
    if not wide:
        return line.split()
    before = names.index(wide[0])
    *first, rest = line.split(None, before) or [""]
    return first + rest.rsplit(None, len(names) - before - 1)


def _wide_columns(names: list[str]) -> list[str]:
    return [name for name in names if name.lower() not in _WORD_COLUMNS and not _NUMBER_COLUMN.fullmatch(name.lower())]


def _held_row(line: str, has_codes: bool) -> dict[str, str] | None:
    match = _HELD_ROW.fullmatch(line.rstrip())
    if not match:
        return None
    row = match.groupdict() | {"JobStatus": str(HELD)}
    row["EnteredCurrentStatus"] = _moment(row.pop("since"))
    if has_codes and (codes := _CODES.fullmatch(row["HoldReason"])):
        row |= {"HoldReasonCode": codes[1], "HoldReasonSubCode": codes[2] or "0", "HoldReason": codes[3]}
    return row


def _moment(printed: str) -> str:
    """The table gives no year, so this is the last such time, give or take a time zone."""
    this_year = datetime.now().year
    for year in (this_year + 1, this_year, this_year - 1):
        with suppress(ValueError):
            moment = datetime.strptime(f"{year} {printed}", "%Y %m/%d %H:%M").timestamp()
            if moment < time.time() + 86400:
                return str(int(min(moment, time.time())))
    return "undefined"
