"""Whatever a released version stored or sent, this one reads whole."""

import json
from pathlib import Path

import pytest

from htmedic.store.history import HISTORY_VERSION
from htmedic.store.schema import MIGRATIONS
from htmedic_agent.spool import SPOOL_VERSION
from htmedic_protocol.wire import WIRE_VERSION
from tests.compatibility.reading import everything_in

FORMATS = Path(__file__).parent / "formats"
VERSIONS = {"1": (1, 1, 1, 1), "2": (2, 1, 1, 1)}  # of the store, the history, the spool and the wire


def without_new_keys(found, expected):
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: without_new_keys(value, expected[key]) for key, value in found.items() if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(without_new_keys, found, expected))
    return found


@pytest.mark.parametrize("name", VERSIONS)
def test_it_is_read_as_it_was_then(name, tmp_path):
    expected = json.loads((FORMATS / name / "expected.json").read_text())
    assert all(attempt["samples"] for attempt in (*expected["state"]["repaired"], *expected["rolled up"]))
    assert without_new_keys(everything_in(FORMATS / name, tmp_path / "copy"), expected) == expected


def test_the_present_formats_have_fixtures():
    assert (len(MIGRATIONS), HISTORY_VERSION, SPOOL_VERSION, WIRE_VERSION) in VERSIONS.values()
