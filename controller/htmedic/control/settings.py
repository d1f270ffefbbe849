"""The settings that pace the drivers, and the policy from its file."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from htmedic.policy.model import Globs, Policy
from htmedic.policy.parsing import parse_policy
from htmedic.toml_model import DurationS, Section
from htmedic_protocol.errors import HtmedicError

USUAL_BUDGET = 0.05  # of a schedd's main thread


class DriverSettings(Section):
    schedds: Globs = ()
    poll_interval: Annotated[DurationS, Field(ge=0.1)] = 2
    reconcile_interval: Annotated[DurationS, Field(ge=1)] = 900
    call_timeout: Annotated[DurationS, Field(ge=1, le=3600)] = 60
    schedd_budget: Annotated[float, Field(ge=0.001, le=1, strict=True)] = USUAL_BUDGET
    keep_jobs: Annotated[DurationS, Field(ge=3600)] = 30 * 86400


def load_policy(path: Path | None, act: bool = False) -> Policy:
    try:
        return parse_policy(path.read_bytes() if path else b"", str(path), act)
    except OSError as error:
        raise HtmedicError(f"cannot read the policy {path}: {error.strerror}") from None
