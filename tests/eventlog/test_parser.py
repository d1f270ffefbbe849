from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic_protocol.eventlog.events import Code, Event
from htmedic_protocol.eventlog.framing import whole_events_end
from htmedic_protocol.eventlog.parser import EventParser
from tests.eventlog.writing import DATES, FORMS, START, histories, written

forms = st.sampled_from(FORMS)


def parser_for(events):
    return EventParser(UTC, written=events[-1].time)


def read(text):
    parser = EventParser(UTC)
    return parser.parse(text if isinstance(text, bytes) else text.encode()), parser.skipped


@given(histories(), st.data())
def test_every_form_and_any_mixture_reads_back_as_written(events, data):
    parser = parser_for(events)
    assert parser.parse(b"".join(written(event, data.draw(forms)) for event in events)) == events
    assert parser.skipped == 0


@given(histories(), forms, st.lists(st.integers(1, 400), min_size=1), st.booleans())
def test_any_chunking_gives_the_same_events(events, form, sizes, crlf):
    log = b"".join(written(event, form) for event in events)
    log = log.replace(b"\n", b"\r\n") if crlf else log
    parser, found, waiting = parser_for(events), [], b""
    while log:
        sizes.append(size := sizes.pop(0))
        waiting, log = waiting + log[:size], log[size:]
        end = whole_events_end(waiting)
        found += parser.parse(waiting[:end])
        waiting = waiting[end:]
    assert (found, waiting, parser.skipped) == (events, b"", 0)


EDITS = {
    "crlf": lambda log: log.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda log: b"\xef\xbb\xbf" + log,
    "blank lines": lambda log: b"\n" + log.replace(b"\n", b"\n\n"),
    "no final newline": lambda log: log[:-1],
    "trailing spaces": lambda log: log.replace(b"\n", b"  \n"),
    "spaces for tabs": lambda log: log.replace(b"\t", b"    "),
    "a crash's hole": lambda log: log.replace(b"\n...\n", b"\n...\n" + b"\0" * 9, 1),
}


@pytest.mark.parametrize("edit", EDITS)
@given(events=histories(max_size=5), form=forms)
def test_what_editors_and_crashes_do_changes_nothing(edit, events, form):
    parser = parser_for(events)
    assert parser.parse(EDITS[edit](b"".join(written(event, form) for event in events))) == events
    assert parser.skipped == 0


@given(histories(min_size=2), forms, st.binary(max_size=60), st.data())
def test_garbage_between_events_is_counted_and_costs_no_event(events, form, garbage, data):
    pieces = [written(event, form) for event in events]
    pieces.insert(data.draw(st.integers(0, len(pieces))), b"?" + garbage + b"\n")
    parser = parser_for(events)
    assert parser.parse(b"".join(pieces)) == events
    assert parser.skipped >= 1


@given(histories(min_size=3, max_size=3), forms, st.data())
def test_a_writer_that_died_after_any_line_costs_only_its_own_event(events, form, data):
    first, torn, last = (written(event, form) for event in events)
    lines = torn.splitlines(keepends=True)
    torn = b"".join(lines[: data.draw(st.integers(1, len(lines) - 1))]) if lines[1:] else torn[:20] + b"\n"
    parser = parser_for(events)
    assert parser.parse(first + torn + last) == [events[0], events[2]]
    assert parser.skipped >= 1


@given(histories(min_size=3, max_size=3), st.sampled_from(list(DATES)), st.data())
def test_a_writer_that_died_in_mid_line_is_always_counted(events, form, data):
    first, torn, last = (written(event, form) for event in events)
    cut = data.draw(st.integers(1, len(torn) - 5))
    parser = parser_for(events)
    found = parser.parse(first + torn[:cut] + last + last)
    assert (found[0], found[-1]) == (events[0], events[2])
    assert parser.skipped >= 1 or not torn[:cut].strip(b"0123456789")
    if b"\n" not in torn[:cut] or events[1].code in (Code.EXECUTE, Code.TERMINATED):
        assert found == [events[0], events[2], events[2]]


@given(histories(), forms, st.lists(st.tuples(st.integers(0), st.integers(0, 9), st.binary(max_size=9)), max_size=9))
def test_no_damage_raises(events, form, splices):
    log = bytearray(b"".join(written(event, form) for event in events))
    for place, length, new in splices:
        place %= len(log) + 1
        log[place : place + length] = new
    assert len(parser_for(events).parse(bytes(log))) <= len(events)


def held(reason, form="utc"):
    return written(Event(Code.HELD, 1, 0, START, reason, hold_code=3, hold_subcode=7), form)


@pytest.mark.parametrize("line", ['{"error": "404"}', "}", "<c>", "... and so on", "Code 34 Subcode 0"])
def test_a_raw_line_inside_a_reason_stays_in_the_reason(line):
    log = held(f"plugin said:\n{line}\nand stopped")
    ((event,), skipped) = read(log)
    assert (event.reason, event.hold_code, skipped) == (f"plugin said: {line} and stopped", 3, 0)
    assert whole_events_end(log[:-4]) == 0


def test_a_header_quoted_in_a_reason_makes_no_event():
    events, _ = read(held("009 (002.000.000) 2023-11-14 22:13:20 Job was aborted."))
    assert [(event.code, event.cluster) for event in events] == [(Code.HELD, 1)]


@pytest.mark.parametrize("form", ["iso", "xml"])
def test_bytes_that_are_not_utf8_spoil_only_themselves(form):
    ((event,), skipped) = read(held("caf@ \x1b", form).replace(b"@", b"\xe9"))
    assert (event.reason[:4], event.hold_code, skipped) == ("caf\ufffd", 3, 0)


@pytest.mark.parametrize("stamp", ["13/45 10:00:00", "02/30 10:00:00", "0000-01-01 00:00:00", "2023-01-01 10:61:00"])
def test_an_impossible_date_is_counted(stamp):
    events, skipped = read(f"013 (001.000.000) {stamp} Job was released.\n...\n".encode() + held("x"))
    assert ([event.code for event in events], skipped) == ([Code.HELD], 1)


def test_an_exit_that_is_queued_again_keeps_its_code_and_reason():
    (event,), _ = read(
        "004 (001.000.000) 2023-01-01 10:00:00 Job was evicted.\n\t(0) Job terminated and was requeued\n"
        "\t\tUsr 1 00:00:02, Sys 0 00:01:00  -  Run Remote Usage\n\t0  -  Run Bytes Received By Job\n"
        "\t(1) Normal termination (return value 3)\n\tOnExitRemove evaluated to FALSE\n...\n"
    )
    assert (event.exit_code, event.cpu_s, event.reason) == (3, 86462, "OnExitRemove evaluated to FALSE")


def test_the_prolog_of_an_xml_log_is_not_damage():
    prolog = b'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
    events, skipped = read(prolog + held("x", "xml") + b"</classads>\n")
    assert (len(events), skipped) == (1, 0)


@pytest.mark.parametrize("junk", ["\n", "1", "{", '{"a":', "<c>", " "])
def test_long_runs_of_one_thing_do_not_stop_the_reader(junk):
    events, _ = read(junk.encode() * 200_000 + b"\n" + held("x"))
    assert len(events) == 1


@given(histories())
def test_unwanted_events_are_counted_and_no_job_is_lost_with_them(events):
    parser = EventParser(UTC, wanted=frozenset({Code.HELD}))
    kept = parser.parse(b"".join(map(written, events)))
    firsts = {(event.cluster, event.proc): event for event in reversed(events)}.values()
    assert kept == [event for event in events if event.code == Code.HELD or any(event is first for first in firsts)]
    assert parser.events == len(events)
