"""Debian's Prometheus, which refuses whatever is out of order, and its VictoriaMetrics."""

import json
import re
import signal
import time
from contextlib import closing
from pathlib import Path

import pytest

from htmedic.export.series import JOB_SERIES, NODE_SERIES
from tests.export.state_folder import START, StateFolder
from tests.export.stores import RealStore
from tests.faults.fleet import Controller, Node
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
FIGURES = dict.fromkeys(("cache_kib", "peak_kib", "swap_kib", "cpu_system_ms", "read_kib", "written_kib"), 7)
FIGURES |= {"gpus": 1, "gpus_busy_milli": 500, "disk_kib": 7, "disk_limit_kib": 9}


@pytest.mark.parametrize("program", ["prometheus", "victoria-metrics"])
def test_a_real_store_takes_everything_through_an_outage_and_answers_the_dashboard(tmp_path, program):
    with RealStore(program, tmp_path) as store, closing(StateFolder(tmp_path / "state", store.url)) as state:
        state.begin(1, batch='é "x"')
        state.begin(2)
        for at in range(10, 600, 10):
            state.sweep(at, [1, 2], limit_kib=1024, **FIGURES)
            if at == 200:
                store.stop()
            elif at == 400:
                assert "Connection refused" in state.status["problem"]
                store.start()
            elif at == 500:
                state.restart()
            state.export()
        state.sweep(595, [2], ends=True, oom_kills=1)
        state.export()
        assert (state.status["refused"], state.status["problem"]) == (0, None)

        now = START + 600
        wait_for(lambda: store.query("max_over_time(htmedic_job_oom_kills_total[1h]) > 0", now), "the last request")
        expected = [(START + at, at * 1024) for at in (10, *range(60, 600, 60))]
        assert store.values('htmedic_job_memory_bytes{job_id="1.0"}', now) == expected
        (live,) = store.query("htmedic_job_processes", now)
        assert live["metric"]["batch"] == 'é "x"', "the job that ended is stale at once"
        (cores,) = store.query('rate(htmedic_job_cpu_user_seconds_total{job_id="1.0"}[5m])', now)
        assert float(cores["value"][1]) == pytest.approx(0.5, rel=0.05)

        dashboard = json.loads((ROOT / "contrib/grafana/htmedic.json").read_text())
        values = {
            each["name"]: each.get("allValue") or each.get("current", {}).get("value")
            for each in dashboard["templating"]["list"]
        }
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            expression = re.sub(r"\$(\w+)", lambda name: (values | {"__range": "6h"})[name[1]], target["expr"])
            assert store.query(expression, now), expression


def test_the_controller_sends_and_goes_on_taking_samples_while_the_store_hangs_or_is_down(tmp_path):
    with RealStore("prometheus", tmp_path) as store:
        settings = f'remote_write_url = "{store.url}"\nremote_write_interval = 1'
        with Controller(tmp_path, settings=settings) as medic, Node(tmp_path, "n1", medic, jobs=0) as node:
            wait_for(lambda: store.query("htmedic_node_cpus", time.time()), "the first series")
            store.process.send_signal(signal.SIGSTOP)
            began = time.time()
            try:
                node.wait_for_more(30)
            finally:
                store.process.send_signal(signal.SIGCONT)
            store.stop()
            wait_for(lambda: "Connection refused" in medic.run("status").stdout, "the problem to be shown")
            node.wait_for_more(10)
            ended = time.time()
            store.start()
            wait_for(lambda: store.values("htmedic_node_cpus", time.time())[-1][0] > ended, "it to catch up")
            wait_for(lambda: not medic.get("status")["remote_write"]["problem"], "the problem to go")
            sent = {int(at) for at, _ in store.values("htmedic_node_cpus", time.time()) if began < at < ended}
            taken = {each.status.time_ms / 1000 for each in node.sweeps() if each.status}
            assert sent >= {int(at) for at in taken if began + 1 < at < ended - 1} != set()
            assert medic.get("status")["remote_write"]["refused"] == 0


def test_the_manual_lists_every_series():
    listed = set(
        re.findall(
            r"`(htmedic_\w+)`", (ROOT / "docs/operate/monitoring.md").read_text().partition("## Remote write")[2]
        )
    )
    assert listed == {name for name, *_ in (*JOB_SERIES, *NODE_SERIES)}
