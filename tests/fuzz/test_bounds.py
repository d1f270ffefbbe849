"""An input at its limit is read, and one past it is refused or left, as docs/reference/limits.md says."""

import bz2
import gzip
import lzma
import struct
from pathlib import Path

import msgpack
import pytest

from htmedic.cli.client_config import remote_controller
from htmedic.diagnosis import holds
from htmedic.diagnosis.expressions.holding import quoted_clause
from htmedic.diagnosis.stderr_errors import lines_of
from htmedic.pool.holds import Hold
from htmedic.reports.dumps import unpacking
from htmedic.reports.production_rules import batch_name
from htmedic.reports.saved_ads import read_saved_ads
from htmedic.schedd.submit_file import read_submit_file
from htmedic_protocol import wire
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.slot_use import SlotUse
from tests.cli.test_saved_ads import ADS, LONG
from tests.controller.test_policy_expressions import quoting
from tests.fuzz.test_messages import story
from tests.support.sites import site

ENDLESS = Path("/dev/zero")


def test_a_file_that_never_ends_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HTMEDIC_CLIENT_CONFIG", str(ENDLESS))
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    monkeypatch.delenv("HTMEDIC_URL", raising=False)
    for read in (lambda: remote_controller(tmp_path), lambda: batch_name(ENDLESS, "rule")):
        with pytest.raises(HtmedicError, match="holds over 1 MiB"):
            read()
    with pytest.raises(HtmedicError, match="is over 64 MB"):
        read_submit_file(ENDLESS)
    monkeypatch.setattr(unpacking, "MOST_MIB", 1)
    with ENDLESS.open("rb") as file, pytest.raises(HtmedicError, match="holds over 1 MiB"):
        unpacking.read_dump(file, "-")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_saved_ads_are_bounded_once_decompressed(monkeypatch, compress):
    monkeypatch.setattr(unpacking, "MOST_MIB", 1)
    full = LONG.encode().ljust(1 << 20, b"\0")
    assert len(read_saved_ads(compress(full), "ads")[0]) == len(ADS)
    with pytest.raises(HtmedicError, match="holds over 1 MiB"):
        read_saved_ads(compress(full + b"\0"), "ads")


@pytest.mark.parametrize(("points", "steps", "time"), [(17, 101, 1), (16, 102, 1), (16, 101, float("nan"))])
def test_a_summarys_curves(points, steps, time):
    def decoded(points, steps, time):
        sweep, use = story(1)[2][1], SlotUse(gpu_steps=struct.pack("<Bd", 1, time) * steps)
        summary = sweep.summaries[0]._replace(curve=bytes(12 * points), slot_use=use)
        return wire.sweep_from(msgpack.packb(sweep._replace(summaries=[summary])))

    assert decoded(16, 101, 1).summaries
    with pytest.raises(wire.BadMessage, match="unsound"):
        decoded(points, steps, time)


def test_only_the_start_of_a_reason_gives_its_cause():
    said = "Job exceeded its memory limit"
    causes = [holds.classify(Hold(26, 0, said.rjust(length))).cause for length in (4096, 4096 + len(said))]
    assert causes == ["memory", "unknown"]


def test_a_long_reasons_expression_is_not_read():
    room = 2000 - len(quoting(""))
    assert [bool(quoted_clause(quoting("MemoryUsage > 9".ljust(room + more)))) for more in (0, 1)] == [True, False]


def test_a_sites_expression_that_is_nested_too_deeply_is_not_read():
    nested = [f"SYSTEM_PERIODIC_HOLD = {'(' * depth}MemoryUsage > 9{')' * depth}" for depth in (60, 61)]
    assert [len(site(config).holds) for config in nested] == [1, 0]


def test_only_the_last_lines_of_stderr_are_read_and_each_is_cut():
    lines = lines_of("first\n" + "line\n" * 1999 + "begins " + "so " * 500 + "ends")
    assert (len(lines), lines[0], len(lines[-1])) == (2000, "line", 603)
    assert lines[-1].startswith("begins") and lines[-1].endswith("ends")
