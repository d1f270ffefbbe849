"""What a policy needs to be told about a job, as plain values: a worker that was sent the policy would load pydantic."""

import re
from typing import NamedTuple

from htmedic.diagnosis.holds import Cause, diagnose

NEVER_RECLASSIFIED = (Cause.USER, Cause.SPOOLING)


class HoldPattern(NamedTuple):
    codes: tuple[int, ...]
    subcodes: tuple[int, ...]
    reason: str | None

    def selects(self, code: int | None, subcode: int | None, reason: str | None) -> bool:
        return (
            (not self.codes or code in self.codes)
            and (not self.subcodes or subcode in self.subcodes)
            and (self.reason is None or re.search(self.reason, (reason or "")[:4096], re.IGNORECASE) is not None)
        )


class Inquiry(NamedTuple):
    whole: bool  # every attribute, as the journal keeps the ad of a job that is removed
    conditions: tuple[str, ...]
    slots_for_held: bool
    slots_for_idle: bool
    site_holds: tuple[tuple[HoldPattern, Cause], ...]

    def cause_of(self, code: int | None, subcode: int | None, reason: str | None) -> Cause:
        built_in = diagnose(code, subcode, reason).cause
        own = (cause for pattern, cause in self.site_holds if pattern.selects(code, subcode, reason))
        return built_in if built_in in NEVER_RECLASSIFIED else next(own, built_in)
