"""Signing in to the pages, with a link or a token, and signing out."""

import re
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from htmedic.console.access import cookie_name
from htmedic.console.rendering import render
from htmedic.console.single_sign_on import VOUCHED_FOR
from htmedic.console.tokens import RESEARCHER_BROWSER_LIFE_S, SESSION_LIFE_S, Token, Tokens

_OWN_PAGE = re.compile(r"/(?:[a-z][!-\[\]-~]*|\?[!-~]*)?")

router = APIRouter(include_in_schema=False)


def tokens_of(request: Request) -> Tokens:
    return Tokens(request.app.state.state_dir, request.app.state.settings)


def form(request: Request, problem: str | None = None, then: str | None = None) -> Response:
    """Shown in place of the page that was asked for, which it then leads to."""
    wanted = quote(request.scope["path"], safe="/@") + f"?{request.url.query}" * bool(request.url.query)
    return render(request, "signin.html", 401, problem=problem, then=then or wanted)


@router.get("/signin")
def follow_link(request: Request, ticket: str = "") -> Response:
    if request.scope[VOUCHED_FOR]:
        return RedirectResponse(f"{request.app.state.settings.console_prefix}/", 303)
    tokens = tokens_of(request)
    if token := tokens.redeem(ticket, "link") or tokens.redeem_once(ticket):
        return _signed_in(request, token, "/", ticket)
    problem = (
        "That link has expired, or was ended by signing out or by revoking its token."
        " A link from htmedic console works only once; run it again for another."
    )
    return form(request, problem if ticket else None, "/")


@router.post("/signin")
async def send_token(request: Request) -> Response:
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    then = fields.get("then", "/") if _OWN_PAGE.fullmatch(fields.get("then", "/")) else "/"
    secret = fields.get("token", "").strip()
    if token := tokens_of(request).holder(secret):
        return _signed_in(request, token, then, session=secret if token.is_researcher else "")  # it gains no time
    return form(request, "That token is not known. It may have been revoked.", then)


@router.post("/signout")
def sign_out(request: Request) -> Response:
    tokens_of(request).sign_out(request.cookies.get(cookie_name(request), ""))
    prefix = request.app.state.settings.console_prefix
    at_the_proxy = request.scope[VOUCHED_FOR] and request.app.state.settings.console_sign_out_url
    response = RedirectResponse(at_the_proxy or f"{prefix}/signin", 303)
    response.delete_cookie(cookie_name(request), path=prefix or "/")
    return response


def _signed_in(request: Request, token: Token, then: str, link: str = "", session: str = "") -> Response:
    """Ends the sign-in that this one replaces, which nobody could sign out of afterwards."""
    settings = request.app.state.settings
    tokens, life_s = tokens_of(request), RESEARCHER_BROWSER_LIFE_S if token.is_researcher else SESSION_LIFE_S
    tokens.sign_out(request.cookies.get(cookie_name(request), ""), but_link=link or session)
    response = RedirectResponse(settings.console_prefix + then, 303)
    response.set_cookie(
        cookie_name(request),
        session or tokens.ticket(token, "session", life_s, link),
        max_age=life_s,
        path=settings.console_prefix or "/",
        secure=bool(settings.console_url),
        httponly=True,
        samesite="lax",
    )
    return response
