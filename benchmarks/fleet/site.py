"""The controller, serving simulated schedds that are spread over several processes."""

from collections.abc import Sequence
from multiprocessing.connection import Connection

from htmedic.simulator.site import RemoteQueue, SimulatedSite


class ShardedSite:
    simulated = True

    def __init__(self, shards: Sequence[SimulatedSite]) -> None:
        self._shards = {name: shard for shard in shards for name in shard.schedds()}

    def schedds(self) -> list[str]:
        return list(self._shards)

    def local_schedd(self) -> str:
        return self.schedds()[0]

    def queue(self, name: str) -> RemoteQueue:
        return self._shards[name].queue(name)


def control(_connection: Connection, settings: dict[str, object], site: ShardedSite) -> None:
    from htmedic.controller import Controller  # not in the workers, which import this module too
    from htmedic.settings import Settings

    Controller(Settings.model_validate(settings), site).run()
