"""The controller's settings and its policy, from files and flags."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictBool

from htmedic.console.settings import ConsoleSettings
from htmedic.export.settings import RemoteWriteSettings
from htmedic.policy.model import Globs, Policy
from htmedic.policy.parsing import parse_policy
from htmedic.toml_model import DurationS, SizeMb, read_toml, validate
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.sockets import DEFAULT_PORT, endpoint

_DAY_S = 86400


def _address(text: str) -> str:
    try:
        return endpoint(text)
    except HtmedicError as error:
        raise ValueError(str(error)) from None


class Settings(ConsoleSettings, RemoteWriteSettings):
    listen: Annotated[str, AfterValidator(_address)] = f"tcp://*:{DEFAULT_PORT}"
    policy: Path | None = None
    act: StrictBool = False
    schedds: Globs = ()
    poll_interval: Annotated[DurationS, Field(ge=0.1)] = 2
    reconcile_interval: Annotated[DurationS, Field(ge=1)] = 900
    call_timeout: Annotated[DurationS, Field(ge=1, le=3600)] = 60
    keep_jobs: Annotated[DurationS, Field(ge=3600)] = 30 * _DAY_S
    keep_samples: DurationS = 14 * _DAY_S
    keep_raw_samples: DurationS = 3600
    history_quota: Annotated[SizeMb, Field(ge=1)] = 20 * 1024


def load_settings(path: Path | None, defaults: dict[str, Any], flags: dict[str, Any]) -> Settings:
    """Flags that are not None override the file."""
    data, text = read_toml(path.read_bytes(), str(path)) if path else ({}, "")
    settings = validate(Settings, defaults | data, text, str(path))
    return settings.model_copy(update={key: value for key, value in flags.items() if value is not None})


def load_policy(path: Path | None, act: bool = False) -> Policy:
    try:
        return parse_policy(path.read_bytes() if path else b"", str(path), act)
    except OSError as error:
        raise HtmedicError(f"cannot read the policy {path}: {error.strerror}") from None
