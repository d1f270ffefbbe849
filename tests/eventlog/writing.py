"""Writes events as HTCondor does, in each of its formats."""

import json
from datetime import UTC, datetime
from xml.sax.saxutils import escape

from hypothesis import strategies as st

from htmedic_protocol.eventlog.events import Code, Event

START = 1_700_000_000  # 2023-11-14 22:13:20 UTC
DATES = {
    "legacy": "%m/%d %H:%M:%S",
    "legacy_utc": "%m/%d %H:%M:%SZ",
    "iso": "%Y-%m-%d %H:%M:%S",
    "iso_t": "%Y-%m-%dT%H:%M:%S",
    "utc": "%Y-%m-%d %H:%M:%SZ",
    "subsecond": "%Y-%m-%d %H:%M:%S.000",
}
FORMS = (*DATES, "json", "json_line", "xml")
_TITLES = {9: "Job was aborted.", 12: "Job was held.", 13: "Job was released.", 7: "Shadow exception!"}


def _usage(event):
    minutes, seconds = divmod(int(event.cpu_s or 0), 60)
    return f"Usr {minutes // 1440} {minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}, Sys 0 00:00:00"


def _address(host):
    return f"<192.0.2.1:9618?addrs=192.0.2.1-9618&alias={host}>"


def _body(event):
    reason = f"\t{event.reason}\n" if event.reason else ""
    if event.code == Code.SUBMIT:
        return f"Job submitted from host: {_address('ap.example')}\n" + reason.replace("\t", "    ", 1)
    if event.code == Code.EXECUTE:
        slot = f"\tSlotName: {event.slot}\n" if event.slot else ""
        memory = f"\tCpus = 1\n\tMemory = {event.slot_memory_mb}\n" if event.slot_memory_mb else ""
        return f"Job executing on host: {_address(event.host or 'node.example')}\n{slot}{memory}"
    if event.code == Code.IMAGE_SIZE:
        return f"Image size of job updated: 7\n\t{event.usage_mb}  -  MemoryUsage of job (MB)\n"
    if event.code in (Code.TERMINATED, Code.EVICTED):
        if event.code == Code.EVICTED:
            head = "Job was evicted.\n\t(0) CPU times\n"
        elif event.signal:
            head = f"Job terminated.\n\t(0) Abnormal termination (signal {event.signal})\n\t(0) No core file\n"
        else:
            head = f"Job terminated.\n\t(1) Normal termination (return value {event.exit_code or 0})\n"
        head += f"\t\t{_usage(event)}  -  Run Remote Usage\n\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage\n"
        head += f"\t0  -  Run Bytes Sent By Job\n\t9  -  Run Bytes Received By Job\n{reason}"
        if event.request_memory_mb:
            head += "\tPartitionable Resources :    Usage  Request Allocated\n\t   Memory (MB)          : "
            head += f"{event.usage_mb or '':>8} {event.request_memory_mb:>8} {event.slot_memory_mb:>9}\n"
        return head
    codes = f"\tCode {event.hold_code} Subcode {event.hold_subcode or 0}\n" if event.hold_code is not None else ""
    return f"{_TITLES.get(event.code, 'Something happened')}\n{reason}{codes}"


def _ad(event):
    ended = event.code in (Code.TERMINATED, Code.EVICTED)
    ad = {
        "Cluster": event.cluster,
        "Proc": event.proc,
        "EventTime": datetime.fromtimestamp(event.time, UTC).strftime(DATES["iso_t"]),
        "EventTypeNumber": event.code,
        {0: "LogNotes", 12: "HoldReason"}.get(event.code, "Reason"): event.reason,
        "ExecuteHost": event.host and _address(event.host),
        "SlotName": event.slot,
        "ExecuteProps": {"Memory": event.slot_memory_mb} if event.slot_memory_mb and not ended else None,
        "MemoryUsage": event.usage_mb,
        "RequestMemory": event.request_memory_mb,
        "Memory": event.slot_memory_mb if ended else None,
        "RunRemoteUsage": _usage(event) if ended else None,
        "HoldReasonCode": event.hold_code,
        "HoldReasonSubCode": event.hold_subcode,
        "TerminatedNormally": bool(event.normal) if ended else None,
        "ReturnValue": event.exit_code,
        "TerminatedBySignal": event.signal,
    }
    return {name: value for name, value in ad.items() if value is not None}


def _xml(value):
    if isinstance(value, dict):
        return "<c>\n" + "".join(f'    <a n="{name}">{_xml(each)}</a>\n' for name, each in value.items()) + "</c>"
    if isinstance(value, bool):
        return f'<b v="{"t" if value else "f"}"/>'
    return f"<i>{value}</i>" if isinstance(value, int) else f"<s>{escape(value)}</s>"


def written(event, form="utc"):
    if form == "xml":
        return (_xml(_ad(event)) + "\n").encode()
    if form.startswith("json"):
        return (json.dumps(_ad(event), indent=2 if form == "json" else None) + "\n").encode()
    stamp = datetime.fromtimestamp(event.time, UTC).strftime(DATES[form])
    return f"{event.code:03} ({event.cluster:03}.{event.proc:03}.000) {stamp} {_body(event)}...\n".encode()


def global_header(sequence, size=0):
    info = f"Global JobLog: ctime={START} id=0.1.{START}.{sequence} sequence={sequence} size={size} events=0"
    return f"008 (-01.-01.-01) 2023-11-14 22:13:20Z {info:<256}\n...\n".encode()


_amounts = st.integers(1, 99_999)
_reasons = st.sampled_from(
    ["via condor_rm (by user alice)", "so far... so good", "...and more", 'a "quoted" <b> & {x}', "größe 文", "12", "}"]
)
_ending = {"cpu_s": st.integers(0, 10**6), "request_memory_mb": _amounts, "slot_memory_mb": _amounts}
_ending["usage_mb"] = st.none() | _amounts
_details = st.one_of(
    st.fixed_dictionaries(
        {name: st.just(value) if isinstance(value, int | str) else value for name, value in kind.items()}
    )
    for kind in (
        {"code": Code.SUBMIT, "reason": st.none() | _reasons},
        {"code": Code.EXECUTE, "host": "node.example", "slot": "slot1_2@node.example", "slot_memory_mb": _amounts},
        {"code": Code.IMAGE_SIZE, "usage_mb": _amounts},
        {"code": Code.HELD, "reason": _reasons, "hold_code": st.integers(0, 49), "hold_subcode": st.integers(0, 256)},
        {"code": st.sampled_from([Code.RELEASED, Code.ABORTED]), "reason": st.none() | _reasons},
        {"code": Code.TERMINATED, "normal": True, "exit_code": st.integers(0, 255), **_ending},
        {"code": Code.TERMINATED, "normal": False, "signal": st.integers(1, 31), **_ending},
        {"code": Code.EVICTED, "reason": st.none() | _reasons, **_ending},
        {"code": st.sampled_from([10, 11, 28, 40, 77])},
    )
)


@st.composite
def histories(draw, min_size=1, max_size=12):
    """Events in order of time, with gaps that cross minutes, days and a year's end."""
    time, events = START, []
    for details in draw(st.lists(_details, min_size=min_size, max_size=max_size)):
        time += draw(st.sampled_from([0, 1, 59, 3600, 20 * 86400]))
        events.append(
            Event(cluster=draw(st.sampled_from([7, 1234567])), proc=draw(st.integers(0, 2)), time=time, **details)
        )
    return events
