"""Who is asking, and the store as they may see it."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from htmedic.console.single_sign_on import VOUCHED_FOR
from htmedic.console.tokens import Token, Tokens
from htmedic.views.reading import Reader, open_reader
from htmedic.views.silence import silence_s, silence_text

OWNERS_MAY_NOT_ACT = "this site does not let owners act through htmedic"

bearer = HTTPBearer(auto_error=False, description="From `htmedic tokens create`.")


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two consoles on one host must not sign each other out."""
    return f"htmedic-{request.url.port or 0}"


def caller(
    request: Request,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    x_htmedic_user: Annotated[str, Header(include_in_schema=False)] = "",
    x_htmedic_page_of: Annotated[str, Header(include_in_schema=False)] = "",
) -> Token:
    """A page says whose it is, as another tab may have signed the browser in as someone else."""
    tokens = Tokens(request.app.state.state_dir, request.app.state.settings)
    if credentials:
        token = tokens.holder(credentials.credentials, x_htmedic_user)
    else:
        token = _browsers_token(request, tokens)
        if token and request.method != "GET" and "origin" not in request.headers:
            raise HTTPException(403, "a browser's session counts only with an Origin header; programs send a token")
    if token is None:
        advice = "a valid token is needed; make one with htmedic tokens create, on the controller's host"
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    if x_htmedic_page_of not in ("", token.identity):
        advice = f"this browser has since signed in as {token.name}; reload the page"
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    return token


def visitor(request: Request) -> Token | None:
    """For an error page, which may be for an address that has no route to ask for a `Caller`."""
    tokens = Tokens(request.app.state.state_dir, request.app.state.settings)
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return tokens.holder(secret)
    return _browsers_token(request, tokens)


def _browsers_token(request: Request, tokens: Tokens) -> Token | None:
    """The proxy's word goes before a cookie, which the browser's last user may have left."""
    vouched: Token | None = request.scope[VOUCHED_FOR]
    return vouched or tokens.redeem(request.cookies.get(cookie_name(request), ""), "session")


Caller = Annotated[Token, Depends(caller)]


def called(token: Token) -> str:
    return token.name if token.is_researcher else f"the token {token.name}"


def _operator(token: Caller) -> Token:
    if token.is_researcher and not token.may_act:
        raise HTTPException(403, f"{token.name} may only view, as {OWNERS_MAY_NOT_ACT}; ask an operator")
    if not token.may_act:
        raise HTTPException(403, f"the token {token.name} may only view; acting needs one with the operator role")
    return token


def _operator_or_researcher(token: Caller) -> Token:
    """For a route that itself tells a researcher what to do instead."""
    return token if token.is_researcher else _operator(token)


def _reader(request: Request, token: Caller) -> Iterator[Reader]:
    with open_reader(request.app.state.state_dir, token.owner) as reader:
        yield reader


def _controller(request: Request) -> Callable[..., Any]:
    def ask(command: str, **arguments: Any) -> Any:
        """A command for a frozen controller would be carried out at some later time, to everyone's surprise."""
        with open_reader(request.app.state.state_dir) as reader:
            if (age_s := silence_s(reader)) is not None:
                raise HTTPException(503, f"this request was not passed on, as {silence_text(age_s)}")
        return request.app.state.ask_controller(command, **arguments)

    return ask


Operator = Annotated[Token, Depends(_operator)]
OperatorOrResearcher = Annotated[Token, Depends(_operator_or_researcher)]
Store = Annotated[Reader, Depends(_reader)]
Ask = Annotated[Callable[..., Any], Depends(_controller)]
