"""The controller's settings, from a file and flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from htmedic.console.settings import ConsoleSettings
from htmedic.control.settings import DriverSettings
from htmedic.export.settings import RemoteWriteSettings
from htmedic.toml_model import DurationS, SizeMb, read_toml, validate
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.sockets import DEFAULT_PORT, endpoint

_DAY_S = 86400


def _address(text: str) -> str:
    try:
        return endpoint(text)
    except HtmedicError as error:
        raise ValueError(str(error)) from None


class Settings(ConsoleSettings, RemoteWriteSettings, DriverSettings):
    listen: Annotated[str, AfterValidator(_address)] = f"tcp://*:{DEFAULT_PORT}"
    policy: Path | None = None
    act: StrictBool = False
    keep_samples: DurationS = 14 * _DAY_S
    keep_raw_samples: DurationS = 3600
    history_quota: Annotated[SizeMb, Field(ge=1)] = 20 * 1024


def load_settings(path: Path | None, defaults: Mapping[str, object], flags: Mapping[str, object]) -> Settings:
    """Flags that are not None override the file."""
    data, text = read_toml(path.read_bytes(), str(path)) if path else ({}, "")
    settings = validate(Settings, {**defaults, **data}, text, str(path))
    return settings.model_copy(update={key: value for key, value in flags.items() if value is not None})
