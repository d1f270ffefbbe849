import json
import math

import pytest
from click.testing import CliRunner

from htmedic.cli.waste import waste as command
from htmedic.views.waste import LEAKS, waste
from tests.support.busy_pool import BusyPool, Program
from tests.support.virtual_pool import HOUR, MINUTE

HOSTILE = "[bold]x\x1b[31m' OR 1=1 --"
LEAK = Program(math.inf, lambda age_s: 100 + age_s)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with BusyPool(state_dir=tmp_path_factory.mktemp("state")) as pool:
        pool.submit([Program(HOUR, 1024, cores=1)] * 2, 8192, JobBatchName="roomy")
        pool.submit([Program(HOUR, 900, cores=1)] * 2, Owner="bob", JobBatchName="wide", RequestCpus=8)
        spike = Program(HOUR, lambda age_s: 1500 if age_s >= HOUR / 2 else 500, cores=1)
        pool.submit([spike] * 3, Owner="carol", JobBatchName="tight")
        pool.submit(Program(HOUR, 1000, cores=1, fills_cache=True), Owner="dave", JobBatchName=HOSTILE)
        pool.submit(Program(math.inf, 512, cores=1), 2048, Owner="erin")
        pool.run(2 * HOUR)
        yield pool


def by_batch(answer):
    return {row["batch"]: row for row in answer["batches"]}


def test_what_was_reserved_is_split_into_unused_and_lost(pool):
    rows = by_batch(waste(pool.controller.reader).model_dump())
    names = (
        "attempts",
        "kills",
        "gb_hours",
        "unused_gb_hours",
        "lost_gb_hours",
        "unused_core_hours",
        "lost_core_hours",
    )
    figures = {batch: [row[name] for name in names] for batch, row in rows.items()}
    assert figures["roomy"] == [2, 0, 16, 14, 0, 0, 0]
    assert figures["wide"] == pytest.approx([2, 0, 2, 2 * 124 / 1024, 0, 14, 0], abs=1e-5)
    assert figures["tight"] == pytest.approx([6, 3, 7.5, 3 * 548 / 1024, 1.5, 0, 1.5], abs=1e-5)
    assert figures["cluster 5"] == pytest.approx([1, 0, 4, 3, 0, 0, 0], rel=0.02), "it is still running"


def test_each_batch_has_the_line_to_change_and_a_well_sized_one_has_none(pool):
    assert {
        batch: row["submit_lines"] for batch, row in by_batch(waste(pool.controller.reader).model_dump()).items()
    } == {
        "roomy": ["request_memory = 1152 MB"],
        "wide": ["request_cpus = 1"],
        "tight": ["request_memory = 1664 MB"],
        HOSTILE: [],
        "cluster 5": ["request_memory = 512 MB"],
    }


@pytest.mark.parametrize(
    ("programs", "lines"),
    [
        pytest.param([Program(memory_mb=1e6)], ["request_memory = 32768 MB"], id="never fitted"),
        pytest.param([LEAK], [LEAKS], id="a leak"),
        pytest.param([LEAK] + [Program(memory_mb=900)] * 9, [LEAKS], id="a leak among well-sized siblings"),
        pytest.param([Program(20, memory_mb=50, exit_code=1)], [], id="failed before it needed anything"),
        pytest.param([Program(memory_mb=900)] * 99 + [Program(memory_mb=1500)], [], id="one outlier"),
    ],
)
def test_no_line_is_offered_that_the_attempts_do_not_support(busy_pool, programs, lines):
    pool = busy_pool()
    pool.submit(programs)
    pool.run(MINUTE)
    assert (
        programs[0].memory_mb == 1e6 or waste(pool.controller.reader).model_dump()["batches"][0]["submit_lines"] == []
    ), "too young to tell"
    pool.drain()
    assert waste(pool.controller.reader).model_dump()["batches"][0]["submit_lines"] == lines


def test_owners_are_ranked_by_memory_or_by_cores(pool):
    def ranking(**options):
        return [
            (row["owner"], row["batch"])
            for row in waste(pool.controller.reader, limit=2, **options).model_dump()["owners"]
        ]

    assert ranking() == [("alice", "roomy"), ("carol", "tight")]
    assert ranking(order="cores") == [("bob", "wide"), ("carol", "tight")]
    assert ranking(owner="b*") == [("bob", "wide")]
    assert ranking(owner="' OR 1=1 --") == ranking(schedd="other") == []
    assert ranking(since=pool.clock.now + HOUR) == [("erin", "cluster 5")]


def test_a_restart_counts_nothing_twice(pool):
    before = by_batch(waste(pool.controller.reader).model_dump())["tight"]
    pool.restart()
    pool.run(MINUTE)
    assert by_batch(waste(pool.controller.reader).model_dump())["tight"] == before


def test_the_command_prints_tables_in_which_names_stay_text(pool):
    def run(*words):
        return CliRunner(env={"COLUMNS": "200"}).invoke(command, ["--state-dir", pool.controller.state_dir, *words])

    shown = run().stdout
    assert shown.index("alice") < shown.index("carol") and "request_memory = 1152 MB" in shown
    assert "[bold]x" in shown and "\x1b" not in shown
    assert json.loads(run("--json", "--owner", "bob").stdout)["total"]["unused_core_hours"] == 14
    assert "No job that matches has run" in run("--owner", "nobody").stdout
    assert run("--since", "soon").exit_code == 2
