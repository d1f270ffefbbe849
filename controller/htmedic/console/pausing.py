"""A pause is the one command that is taken while the controller does not answer, as it must hold when that wakes."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from htmedic.store.database import open_store
from htmedic.store.journal import Journal
from htmedic.views.answers.acting import PauseState
from htmedic.views.reading import open_reader
from htmedic.views.silence import silence_s
from htmedic_protocol.errors import HtmedicError


def pause(state_dir: Path, ask: Callable[..., Any], who: str) -> PauseState:
    def send() -> PauseState:
        return PauseState.model_validate(ask("pause", paused=True, who=who))

    def send_unheard() -> None:
        with suppress(HtmedicError, OSError):
            send()

    with open_reader(state_dir) as reader:
        is_silent = silence_s(reader) is not None
    if is_silent and (stored := _store_pause(state_dir, who)):
        threading.Thread(target=send_unheard, daemon=True).start()  # to come after a resume that may be waiting
        return stored
    return send()


def _store_pause(state_dir: Path, who: str) -> PauseState | None:
    """None if the store cannot be written, as when the controller stopped in the middle of a write."""
    with suppress(sqlite3.Error, HtmedicError), closing(open_store(state_dir)) as db:
        journal = Journal(db)
        journal.set_paused(who, time.time())
        return PauseState(paused=journal.paused_by())
    return None
