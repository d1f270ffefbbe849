"""The agent's settings, from a TOML file and from flags."""

import difflib
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.keys import parse_key
from htmedic_protocol.sockets import endpoint
from htmedic_protocol.text import decode
from htmedic_protocol.units import parse_duration_s, parse_size_mb
from htmedic_protocol.wire import MAX_TEXTS


@dataclass(frozen=True)
class AgentConfig:
    state_dir: Path = Path("/var/lib/htmedic-agent")
    controller: str = ""
    controller_key: str = ""
    interval: float = 10.0
    spool_size: int = 256  # MB
    command_lines: bool = True
    event_logs: dict[str, Path] | None = field(default=None, hash=False)  # by schedd; None asks HTCondor

    @property
    def key_path(self) -> Path:
        return self.state_dir / "node.key"


def parse_interval(value: object) -> float:
    seconds = parse_duration_s(value)
    if not 0.05 <= seconds <= 3600:
        raise ValueError(f'"{value}" is out of range; write between 0.05 seconds and 1h')
    return seconds


def _spool_size(value: object) -> int:
    if (size := parse_size_mb(value)) < 1:
        raise ValueError("must be at least 1 MB")
    return size


def _text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("must be text in quotes")
    return value


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes")
    return value


def _event_logs(value: object) -> dict[str, Path]:
    if not isinstance(value, dict) or not all(isinstance(path, str) for path in value.values()):
        raise ValueError(
            'must map quoted schedd names to files, as in { "ap1.example.org" = "/var/log/condor/EventLog" }'
        )
    if len(value) > MAX_TEXTS or not all(0 < len(schedd) <= 256 for schedd in value):
        raise ValueError(f"must name at most {MAX_TEXTS} schedds, each in 1 to 256 characters")
    return {schedd: Path(_text(path)) for schedd, path in value.items()}


_PARSERS: dict[str, Callable[[object], Any]] = {
    "state_dir": lambda value: Path(_text(value)),
    "controller": lambda value: endpoint(_text(value)),
    "controller_key": lambda value: parse_key(_text(value), "the value"),
    "interval": parse_interval,
    "spool_size": _spool_size,
    "command_lines": _switch,
    "event_logs": _event_logs,
}


def load_config(path: Path | None, flags: dict[str, object]) -> AgentConfig:
    """Flags that are not None override the file."""
    given = {key: (value, f"{path}: {key}") for key, value in _read(path).items()} if path else {}
    given |= {key: (value, "--" + key.replace("_", "-")) for key, value in flags.items() if value is not None}
    settings = {}
    for key, (value, where) in given.items():
        if key not in _PARSERS:
            close = difflib.get_close_matches(key, _PARSERS, 1)
            advice = f'did you mean "{close[0]}"?' if close else "the keys are " + ", ".join(_PARSERS)
            raise HtmedicError(f"{where} is not a setting; {advice}")
        try:
            settings[key] = _PARSERS[key](value)
        except (ValueError, HtmedicError) as error:
            raise HtmedicError(f"{where}: {error}") from None
    return AgentConfig(**settings)


def _read(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(decode(path.read_bytes(), "strict"))
    except (ValueError, RecursionError) as error:
        raise HtmedicError(f"{path} is not valid TOML: {error}") from None
