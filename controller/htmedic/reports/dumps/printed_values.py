"""An ad from values as `-af` prints them: evaluated, and with no quotes around text unless `:V` or `:r` asks for them."""

import re
from collections.abc import Mapping
from contextlib import suppress

import classad2

from htmedic.reports.dumps.dump import Dump
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.values import has

# HTCondor writes these itself, always as text. An owner cannot edit the first three.
TEXTS = ("owner", "user", "globaljobid", "holdreason", "lastholdreason")

_NAMES = ("owner", "jobbatchname", "dagnodename")  # which are text even when they look like a number
_NOT_TEXT = re.compile(r'-?\d{1,18}(\.\d+)?([eE][-+]?\d+)?|true|false|\[ .*\]|\{ .*\}|"([^"\\]|\\.)*"', re.ASCII)
_JOB_ID = re.compile(r"(\d{1,10})\.(\d{1,10})", re.ASCII)
_EVALUATED = "-af gives PeriodicRelease's value and not its expression, so a job may yet release itself"


def printed_ad(values: Mapping[str, str], dump: Dump) -> ClassAd:
    ad = classad2.ClassAd()
    for name, value in values.items():
        if name == "ID" and (job_id := _JOB_ID.fullmatch(value)):
            ad["ClusterId"], ad["ProcId"] = int(job_id[1]), int(job_id[2])
        elif value != "undefined":
            ad[name] = _value(name.lower(), value)
    if has(ad, "PeriodicRelease") and _EVALUATED not in dump.remarks:
        dump.remarks.append(_EVALUATED)
    return ad


def _value(name: str, printed: str) -> object:
    if _NOT_TEXT.fullmatch(printed) and (printed.startswith('"') or name not in _NAMES):
        with suppress(classad2.ClassAdException, ValueError, KeyError):
            return classad2.parseOne(f"value = {printed}\n", classad2.ParserType.Old)["value"]
    return printed
