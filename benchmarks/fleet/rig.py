"""The controller and the processes that load it, started and asked for their figures."""

import json
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.fleet.shard import SCHEDDS, Load, Report, play
from benchmarks.fleet.site import ShardedSite, control
from benchmarks.measuring import cpu_s
from htmedic.child import Child
from htmedic.console.launch import ADDRESS_FILE, local_token
from htmedic.ingest.enrolment import controller_keys
from htmedic.simulator.site import SimulatedSite
from htmedic_protocol.keys import new_key_pair
from tests.support.real_pool import free_port
from tests.support.waiting import wait_for

_SHARDS = 2
_HISTORY_QUOTA_MB = 60 << 10  # an hour of raw samples is 40 GB at the largest size


class Fleet:
    def __init__(self, folder: Path, load: Load, cleanup: ExitStack, **settings: object) -> None:
        self.state_dir, nodes = folder / "state", load.nodes
        self._settings = {"state_dir": self.state_dir, "listen": f"127.0.0.1:{free_port()}", "console_port": 0}
        self._settings |= settings
        controller = (controller_keys(self.state_dir).public, self._settings["listen"])
        names = [f"ap{number:02}.example" for number in range(SCHEDDS)]
        keys = {
            name: {node: new_key_pair() for node in (name, *(f"n{n}.example" for n in range(number, nodes, SCHEDDS)))}
            for number, name in enumerate(names)
        }
        (enrolled := self.state_dir / "keys" / "nodes").mkdir()
        for node, pair in (each for some in keys.values() for each in some.items()):
            (enrolled / f"{node}.json").write_text(json.dumps({"keys": [pair.public]}))
        self._sites = [SimulatedSite(names[first::_SHARDS]) for first in range(_SHARDS)]
        self._shards = [
            Child(play, site, {n: keys[n] for n in site.schedds()}, controller, load) for site in self._sites
        ]
        for shard in self._shards:
            cleanup.callback(shard.stop)
            shard.connection.recv()
        self.start_controller()
        cleanup.callback(lambda: self.controller.stop())
        wait_for(lambda: self.in_sync() == SCHEDDS, "the first listings", timeout_s=900)
        for shard in self._shards:
            shard.connection.send("start")

    def start_controller(self) -> None:
        (self.state_dir / ADDRESS_FILE).unlink(missing_ok=True)
        self.started = time.time()
        self.controller = Child(
            control, self._settings | {"act": True, "history_quota": _HISTORY_QUOTA_MB}, ShardedSite(self._sites)
        )

    def get(self, path: str) -> dict | None:
        with suppress(OSError):
            url = json.loads((self.state_dir / ADDRESS_FILE).read_text())["url"]
            headers = {"Authorization": f"Bearer {local_token(self.state_dir)}"}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(urllib.request.Request(f"{url}/api/v1/{path}", None, headers), timeout=30) as response:
                return json.load(response)
        return None

    def load_cpu_s(self) -> float:
        return sum(cpu_s(shard.process.pid) for shard in self._shards)

    def received(self) -> Counter[str]:
        return Counter(wait_for(lambda: self.get("status"), "the console")["received"])

    def in_sync(self) -> int:
        status = self.get("status")
        return sum(each["in_sync"] for each in status["schedds"]) if status and status["started"] > self.started else 0

    def report(self) -> Report:
        whole = Report()
        for shard in self._shards:
            shard.connection.send(self.started)
            whole.add(shard.connection.recv())
        return whole
