"""What every request passes first: a foreign Host or a cross-site request is refused, and answers get safe headers."""

import time
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from htmedic.console.settings import ConsoleSettings
from htmedic.console.single_sign_on import VOUCHED_FOR, vouched_for

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_LARGEST_BODY = 4 << 20
REQUESTS_A_SECOND, REQUESTS_AT_ONCE = 200, 4000  # from one address, or one user whom a proxy names
_MOST_ADDRESSES = 10_000
_HEADERS = {
    # The charts' library writes styles into the page. No script but the console's own files can run.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: ConsoleSettings) -> None:
        self._app, self._settings = app, settings
        self._public = urlsplit(settings.console_url) if settings.console_url else None
        self._prefix = settings.console_prefix
        self._paid_at: dict[str, float] = {}  # each request is a debt in time, which the clock pays off

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if self._prefix and f"{scope['path']}/".startswith(f"{self._prefix}/"):  # a proxy may or may not strip it
            scope = {**scope, "path": scope["path"].removeprefix(self._prefix) or "/"}
        try:
            scope = {**scope, VOUCHED_FOR: vouched_for(scope, self._settings)}
            refusal = self._refusal(scope, Headers(scope=scope))
        except HTTPException as error:
            refusal = error.status_code, error.detail
        answer = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        await answer(scope, receive, send_with_headers)

    def _too_fast(self, address: str) -> bool:
        now = time.monotonic()
        if len(self._paid_at) >= _MOST_ADDRESSES:
            self._paid_at.clear()
        paid_at = max(now, self._paid_at.get(address, now))
        if paid_at - now >= REQUESTS_AT_ONCE / REQUESTS_A_SECOND:
            return True
        self._paid_at[address] = paid_at + 1 / REQUESTS_A_SECOND
        return False

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        if self._too_fast(scope[VOUCHED_FOR].name if scope[VOUCHED_FOR] else (scope.get("client") or [""])[0]):
            return 429, f"one address may send {REQUESTS_A_SECOND} requests a second; wait, and ask for more in each"
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        own_address = str((scope.get("server") or [None])[0]).removeprefix("::ffff:")
        if name not in (*_LOOPBACK, own_address, self._public and self._public.hostname):
            return 400, "the console does not answer to this host name; console_url must name it"
        origins = [None, f"{scope['scheme']}://{host}", self._public and f"https://{self._public.netloc}"]
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")  # the latter may be another port
        # An address that was pasted to a colleague is opened from another site, and shows a page.
        followed_link = (
            scope["method"] == "GET"
            and (headers.get("sec-fetch-mode"), headers.get("sec-fetch-dest")) == ("navigate", "document")
            and not scope["path"].startswith("/api/")
        )
        if headers.get("origin") not in origins or (foreign and not followed_link):
            return (
                403,
                "requests from other sites are refused; behind a proxy, console_url must be the browser's address",
            )
        if "transfer-encoding" in headers:
            return 411, "a request with a body needs a Content-Length"
        if int(headers.get("content-length", 0)) > _LARGEST_BODY:
            return 413, f"a request may be {_LARGEST_BODY >> 20} MB at most; select jobs with a filter"
        return None
