"""Who is asking, and the store as they may see it."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from htmedic.console.tokens import Token, Tokens
from htmedic.views.reading import Reader, open_reader

bearer = HTTPBearer(auto_error=False, description="From `htmedic tokens create`.")


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two consoles on one host must not sign each other out."""
    return f"htmedic-{request.url.port or 0}"


def caller(
    request: Request,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    x_htmedic_user: Annotated[str, Header(include_in_schema=False)] = "",
) -> Token:
    tokens = Tokens(request.app.state.state_dir)
    if credentials:
        token = tokens.holder(credentials.credentials, x_htmedic_user)
    else:
        token = tokens.redeem(request.cookies.get(cookie_name(request), ""), "session")
        if token and request.method != "GET" and "origin" not in request.headers:
            raise HTTPException(403, "a browser's session counts only with an Origin header; programs send a token")
    if token is None:
        advice = "a valid token is needed; make one with htmedic tokens create, on the controller's host"
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    return token


Caller = Annotated[Token, Depends(caller)]


def _operator(token: Caller) -> Token:
    if not token.may_act:
        raise HTTPException(403, f"the token {token.name} may only view; acting needs one with the operator role")
    return token


def _reader(request: Request, token: Caller) -> Iterator[Reader]:
    with open_reader(request.app.state.state_dir, token.owner) as reader:
        yield reader


def _controller(request: Request) -> Callable[..., Any]:
    ask: Callable[..., Any] = request.app.state.ask_controller
    return ask


Operator = Annotated[Token, Depends(_operator)]
Store = Annotated[Reader, Depends(_reader)]
Ask = Annotated[Callable[..., Any], Depends(_controller)]
