"""The process that sends. It ends with the controller, at any step, and the ledger says where to go on."""

import os
import sqlite3
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import structlog

from htmedic.mail.ledger import Ledger
from htmedic.mail.rounds import Rounds
from htmedic.mail.settings import MailSettings
from htmedic_protocol.errors import HtmedicError

_NICE = 10
_LONGEST_PAUSE_S = 15

log = structlog.get_logger()


def run(connection: "Connection[Any, Any]", state_dir: Path, settings: MailSettings, console_url: str | None) -> None:
    def ask(command: str, **arguments: object) -> Any:
        connection.send((0, command, arguments))
        _, error, answer = connection.recv()
        if error:
            raise HtmedicError(error)
        return answer

    os.nice(_NICE)
    pause_s = min(max(1, min(settings.gather, settings.interval) / 4), _LONGEST_PAUSE_S)
    while True:
        try:
            with closing(Ledger(state_dir)) as ledger:
                rounds = Rounds(state_dir, ledger, settings, console_url, ask)
                while True:
                    began_s = time.process_time()
                    rounds.run()
                    ask("report", problem=rounds.problem())
                    time.sleep(max(pause_s, min(4 * (time.process_time() - began_s), 120)))
        except (sqlite3.Error, HtmedicError) as error:
            log.error("mail cannot use the state folder", error=str(error))
            ask("report", problem=f"{error}; check the state folder's rights and free space, or restore a backup")
            time.sleep(_LONGEST_PAUSE_S)
