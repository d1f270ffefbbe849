from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htmedic_protocol.eventlog.parser import EventParser
from htmedic_protocol.eventlog.times import Calendar, zone_from

CHICAGO = ZoneInfo("America/Chicago")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def times(stamps, written, zone=UTC):
    log = "".join(f"013 (001.000.000) {stamp} Job was released.\n...\n" for stamp in stamps)
    return [event.time for event in EventParser(zone, at(written)).parse(log.encode())]


@pytest.mark.parametrize("written", ["2024-01-01 00:01", "2024-07-01", "2024-12-25"])
def test_a_year_ends_in_twenty_seconds(written):
    assert times(["12/31 23:59:50", "01/01 00:00:10"], written) == [
        at("2023-12-31 23:59:50"),
        at("2024-01-01 00:00:10"),
    ]


def test_a_log_copied_a_year_later_still_runs_forwards():
    first, second = times(["12/24 00:00:00", "01/02 00:00:00"], "2026-12-25")
    assert second - first == 9 * 86400


def test_a_leap_day_tells_the_year_of_the_dates_before_it():
    found = times(["02/28 12:00:00", "02/29 12:00:00", "03/01 12:00:00"], "2026-12-25")
    assert found == [at("2024-02-28 12:00"), at("2024-02-29 12:00"), at("2024-03-01 12:00")]


def test_a_later_iso_date_tells_the_year_of_a_copied_log():
    assert times(["06/01 10:00:00", "2020-06-01 10:00:30"], "2026-12-25")[0] == at("2020-06-01 10:00")


def test_logs_joined_out_of_order_do_not_move_into_the_future():
    assert times(["03/01 00:00:00", "01/05 00:00:00"], "2026-04-01") == [at("2026-03-01"), at("2026-01-05")]


def test_a_date_with_a_zone_ignores_the_readers():
    stamps = ["2024-06-01 10:00:00.250Z", "2024-06-01T12:00:01+02:00", "2024-06-01 05:00:02"]
    assert times(stamps, "2025-01-01", CHICAGO) == [at("2024-06-01 10:00") + step for step in (0.25, 1, 2)]


@given(
    st.sampled_from(["2024-11-03 05:00", "2024-03-10 06:30", "2023-12-31 23:00", "2024-04-06 13:30"]),
    st.sampled_from([CHICAGO, ZoneInfo("Australia/Lord_Howe"), ZoneInfo("Asia/Kathmandu")]),
    st.sampled_from(["%m/%d %H:%M:%S", "%Y-%m-%d %H:%M:%S"]),
    st.lists(st.integers(0, 1200), min_size=20, max_size=40),
)
def test_local_dates_read_back_across_changes_of_the_clocks(start, zone, form, steps):
    moments = [at(start) + sum(steps[:count]) for count in range(len(steps))]
    calendar = Calendar(zone, moments[-1])
    assert [calendar.time_of(datetime.fromtimestamp(moment, zone).strftime(form)) for moment in moments] == moments


def test_an_unknown_zone_falls_back_to_its_offset():
    assert Calendar(zone_from("Mars/Olympus", 3600)).time_of("2024-01-01 01:00:00") == at("2024-01-01")
