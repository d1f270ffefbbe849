"""The tickets that signing out has ended, and the one-time links that were used.

They are on disk, so that a restart revives none.
"""

import json
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.files import write_atomically

_FILE = "signed-out.json"
_writing = threading.Lock()  # only the console's process writes it


def ended_tickets(state_dir: Path) -> dict[str, float]:
    """Each one's signature, and the time by which it has expired in any case."""
    path = state_dir / _FILE
    try:
        return {signature: float(until) for signature, until in json.loads(path.read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError):
        raise HtmedicError(f"{path} is damaged; delete it and console.token, and restart the controller") from None


def end_tickets(state_dir: Path, signatures: Iterable[str], until: float) -> bool:
    """Whether any was still in force."""
    with _writing:
        now = time.time()
        kept = {signature: expiry for signature, expiry in ended_tickets(state_dir).items() if expiry >= now}
        ended = dict.fromkeys(signatures, until) | kept
        write_atomically(state_dir / _FILE, json.dumps(ended) + "\n")
        return len(ended) > len(kept)
