"""Job ads from the saved output of `condor_q -long` or `condor_q -json`."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import classad2

from htmedic.pool.ads import HELD
from htmedic.pool.inspections import Inspection
from htmedic.schedd.ads import inspection
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import integer, text
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.jobid import parse_job_id
from htmedic_protocol.text import counted, decode

_ATTRIBUTE = re.compile(r"\s*([A-Za-z_][\w.]*)\s*=(.*)", re.ASCII)
_BANNER = re.compile(r"\s*(--+ (Schedd|Submitter)|\*\*\*|#)")
_JSON_START = re.compile(r"^[^\S\n]*(\[\s*[{\]]|\{)", re.MULTILINE)
_JSON_EXPRESSION = re.compile(r"/Expr\((.*)\)/", re.DOTALL)
_BETWEEN_ADS = re.compile(r"[\s\[\],]*")
_UNNAMED_SCHEDD = "schedd"


def read_saved_ads(
    content: bytes, name: str, conditions: Sequence[str] = ()
) -> tuple[list[tuple[str, Inspection]], list[str]]:
    """Each job with its schedd's name, and warnings about what was left out."""
    saved = decode(content).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    warnings: list[str] = []
    start = _JSON_START.search(saved)
    is_json = start and not any(map(_ATTRIBUTE.fullmatch, saved[: start.start()].split("\n")))
    ads = _json_ads(saved, start.start(), name) if start and is_json else _long_ads(saved, name, warnings)
    jobs, unusable = [], 0
    for ad in ads:
        schedd = _complete(ad)
        if job := inspection(ad, conditions=conditions):
            jobs.append((schedd, job))
        else:
            unusable += 1
    if not jobs and (unusable or warnings):
        raise HtmedicError(f"{name} holds no job ads; save the output of condor_q -long or condor_q -json")
    if unusable:
        warnings.append(f"{name}: left out {counted(unusable, 'ad')} with no ClusterId, ProcId or JobStatus")
    return jobs, warnings


def _complete(ad: ClassAd) -> str:
    """Fills in what a dump made with -attributes can do without. Returns the schedd's name."""
    if "JobStatus" not in ad and (integer(ad, "HoldReasonCode") is not None or text(ad, "HoldReason")):
        ad["JobStatus"] = HELD
    try:
        job_id = parse_job_id(text(ad, "GlobalJobId") or "")
    except ValueError:
        return _UNNAMED_SCHEDD
    if "ClusterId" not in ad and "ProcId" not in ad and job_id.proc is not None:
        ad["ClusterId"], ad["ProcId"] = job_id.cluster, job_id.proc
    return job_id.schedd or _UNNAMED_SCHEDD


def _long_ads(saved: str, name: str, warnings: list[str]) -> Iterator[ClassAd]:
    """An ad ends at a blank line, or where an attribute comes again. Blank lines inside one are borne too."""
    blocks: list[dict[str, str]] = [{}]
    unread = []
    for number, line in enumerate(saved.split("\n"), 1):
        if match := _ATTRIBUTE.fullmatch(line):
            if match[1].lower() in blocks[-1]:
                blocks.append({})
            blocks[-1][match[1].lower()] = f"{match[1]} = {match[2].strip()}"
        elif line.strip() and not _BANNER.match(line):
            unread.append(number)
        elif blocks[-1]:
            blocks.append({})
    ads: list[dict[str, str]] = []
    for block in filter(None, blocks):
        if ads and not ads[-1].keys() & block.keys():
            ads[-1] |= block
        else:
            ads.append(block)
    broken = []
    for lines in ads:
        ad = _parse("\n".join(lines.values()))
        if len(ad) != len(lines):
            ad = classad2.ClassAd()
            for line in lines.values():
                ad.update(parsed := _parse(line))
                broken += [line.partition(" ")[0]] * (not len(parsed))
        yield ad
    if unread:
        warnings.append(f"{name}:{unread[0]}: skipped {counted(len(unread), 'line')} not of the form `Name = value`")
    if broken:
        warnings.append(
            f"{name}: skipped {counted(len(broken), 'value')} that ClassAds do not allow, the first in {broken[0]}"
        )


def _parse(lines: str) -> ClassAd:
    try:
        return classad2.parseOne(lines + "\n", classad2.ParserType.Old)
    except (classad2.ClassAdException, ValueError):
        return classad2.ClassAd()


def _json_ads(saved: str, position: int, name: str) -> Iterator[ClassAd]:
    """One array, one for each schedd, or an ad on each line."""
    decoder = json.JSONDecoder(strict=False)
    while (position := _BETWEEN_ADS.match(saved, position).end()) < len(saved):  # type: ignore[union-attr]
        if banner := _BANNER.match(saved, position):
            position = saved.find("\n", banner.end()) % (len(saved) + 1)
            continue
        try:
            values, position = decoder.raw_decode(saved, position)
        except json.JSONDecodeError as error:
            raise HtmedicError(f"{name}:{error.lineno}: not valid JSON ({error.msg}); is the file cut short?") from None
        except (RecursionError, ValueError):
            raise HtmedicError(
                f"{name} is nested too deeply, or holds too long a number, to be condor_q's output"
            ) from None
        yield classad2.ClassAd(dict(_attributes(values)) if isinstance(values, dict) else {})


def _attributes(values: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in values.items():
        if not _ATTRIBUTE.fullmatch(f"{name} = "):
            continue
        if isinstance(value, str):
            value = value.encode(errors="replace").decode().replace("\0", "")
            if expression := _JSON_EXPRESSION.fullmatch(value):
                try:
                    value = classad2.ExprTree(expression[1])
                except (classad2.ClassAdException, ValueError):
                    continue
            yield name, value
        elif isinstance(value, int | float) and abs(value) < 1e18:
            yield name, value
