"""What the console's process may ask of the one that owns the engine."""

import time

from htmedic.control.calling import Caller
from htmedic.control.drivers import Drivers
from htmedic.control.supervising import Commands
from htmedic.operations.applying_once import ApplyingOnce
from htmedic.operations.by_hand import ByHand
from htmedic.operations.choosing_nodes import NodeChooser
from htmedic.operations.identifying import Identifier
from htmedic.operations.undoing import Undoing
from htmedic.schedd import mailing, reading
from htmedic.views.answers.acting import PauseState
from htmedic_protocol.errors import HtmedicError


def commands_for(drivers: Drivers) -> Commands:
    async def pause(paused: bool, who: str) -> PauseState:
        drivers.journal.set_paused(who, time.time(), paused)
        drivers.notice_pause()
        return PauseState(paused=drivers.journal.paused_by())

    def caller(schedd: str) -> Caller:
        driver = drivers.schedds().get(schedd)
        if driver is None or driver.unavailable:
            raise HtmedicError(driver.unavailable if driver else f"{schedd} is not in the pool any more")
        return driver.caller

    async def ad(schedd: str, cluster: int, proc: int, submitted: int) -> dict[str, str] | None:
        return await caller(schedd).call(reading.whole_ad, (cluster, proc), submitted)

    async def email_domain(schedd: str) -> str:
        return await caller(schedd).call(mailing.email_domain)

    by_hand = ByHand(drivers.engine, drivers.journal, drivers.schedds)
    undo = Undoing(by_hand, drivers.journal, drivers.schedds).preview
    nodes = NodeChooser(drivers.engine, drivers.journal, drivers.schedds)
    return {
        "preview": by_hand.preview, "undo": undo, "apply": ApplyingOnce(by_hand.apply), "pause": pause, "ad": ad,
        "machines": nodes.machines, "choose_node": nodes.choose, "identify": Identifier(drivers.schedds).identify,
        "email_domain": email_domain,
    }  # fmt: skip
