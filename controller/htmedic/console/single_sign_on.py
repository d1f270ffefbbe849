"""Whom the site's proxy has signed in. Its word holds for one request, so there is no session of htmedic's to end."""

import hmac

import structlog
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from htmedic.console.proxy_settings import SECRET_HEADER, proxy_secret
from htmedic.console.settings import ConsoleSettings
from htmedic.console.tokens import Token, researcher
from htmedic_protocol.errors import HtmedicError

VOUCHED_FOR = "htmedic.vouched_for"  # the key, in a request's scope, of what `vouched_for` gave

log = structlog.get_logger()


def vouched_for(scope: Scope, settings: ConsoleSettings) -> Token | None:
    """None if the request names nobody. The peer is the socket's own, which no forwarding header changes."""
    header, secret_file = settings.console_user_header, settings.console_proxy_secret_file
    headers = Headers(scope=scope)
    if not (header and secret_file and (names := headers.getlist(header))):
        return None
    peer = (scope.get("client") or [""])[0]
    if not settings.is_the_proxy(peer):
        raise HTTPException(403, f"{header} counts only from the site's proxy; console_proxy_addresses lacks {peer}")
    try:
        secret = proxy_secret(secret_file)
    except HtmedicError as error:
        log.error("single sign-on cannot be used", error=str(error))
        raise HTTPException(503, "single sign-on cannot be used; the controller's log says why") from None
    if not hmac.compare_digest(",".join(headers.getlist(SECRET_HEADER)).encode(), secret.encode()):
        raise HTTPException(403, f"{header} counts only from the site's proxy, with its secret in {SECRET_HEADER}")
    if len(names) > 1 or not (user := settings.pool_user(names[0])):
        form = "name or name@domain" if settings.console_user_domain else "name@domain, as console_user_domain is unset"
        raise HTTPException(403, f"the proxy's {header} must come once, and hold one {form}")
    if user in map(settings.pool_user, settings.console_operators):
        return Token(user, "operator")
    return researcher(user, settings.owners_may_act)
