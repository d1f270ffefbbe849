"""What an HTCondor token says of itself. Only a schedd can tell whether it is true, so this can only refuse one."""

import base64
import re
import time

from pydantic import BaseModel, ConfigDict, Field

from htmedic_protocol.errors import HtmedicError

LONGEST_LIFE_S = 900
_CLOCKS_MAY_DIFFER_S = 300
_SHAPE = re.compile(r"[\w-]{1,1000}\.([\w-]{1,3000})\.[\w-]{1,1000}", re.ASCII)
_HOW = "condor_token_fetch -authz READ -lifetime 60"


class TokenClaims(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    subject: str = Field(alias="sub", max_length=256)
    issuer: str = Field("", alias="iss", max_length=256)
    issued: float | None = Field(None, alias="iat")
    expires: float | None = Field(None, alias="exp")

    def expiry_problem(self, allowance_s: float = 0) -> str | None:
        if self.expires is not None and self.expires + allowance_s < time.time():
            return "the HTCondor token has expired; if it is new, the clocks of this host and the controller differ"
        return None


def short_lived_claims(token: str) -> TokenClaims:
    """No error repeats the token."""
    payload = match[1] if (match := _SHAPE.fullmatch(token)) else ""
    try:
        claims = TokenClaims.model_validate_json(base64.urlsafe_b64decode(f"{payload}=="))
    except ValueError:
        raise HtmedicError(f"that is not an HTCondor token, or it is damaged; {_HOW} makes one") from None
    if claims.expires is None or claims.expires - (claims.issued or time.time()) > LONGEST_LIFE_S:
        raise HtmedicError(f"an HTCondor token that lives over {LONGEST_LIFE_S // 60} minutes is refused; use {_HOW}")
    if problem := claims.expiry_problem(_CLOCKS_MAY_DIFFER_S):
        raise HtmedicError(problem)
    return claims
