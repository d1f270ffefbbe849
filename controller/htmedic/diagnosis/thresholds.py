"""The `[detect]` section of a policy."""

from typing import Annotated

from pydantic import Field, StrictInt

from htmedic.toml_model import DurationS, Section


class Thresholds(Section):
    leak_after: DurationS = 600
    extra_cores: Annotated[float, Field(gt=1)] = 1.75
    idle_cores: Annotated[float, Field(gt=0, lt=1)] = 0.3
    idle_gpus: Annotated[float, Field(ge=0, le=0.99)] = 0.05
    fast_failure: Annotated[DurationS, Field(gt=0)] = 120
    node_failures: Annotated[StrictInt, Field(ge=2, le=50)] = 5
    avoid_for: Annotated[DurationS, Field(ge=1, le=7 * 86400)] = 7200
    avoid_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1
