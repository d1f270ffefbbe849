"""The routes about the owners' digests, and the page that a digest's link opens."""

import hmac
from contextlib import closing
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from htmedic.console.access import Ask, Caller, Store
from htmedic.console.rendering import render
from htmedic.console.tokens import Token
from htmedic.mail import asking
from htmedic.mail.choices import LINK_PATH
from htmedic.mail.ledger import Ledger
from htmedic.views.answers.mail import MailPreview, MailStatus
from htmedic.views.reading import Reader, open_reader
from htmedic.views.selection import Text
from htmedic_protocol.errors import HtmedicError

router = APIRouter(tags=["Mail"])
pages = APIRouter(include_in_schema=False)
_WHOSE = "A token that is limited to one owner needs none, and can name no other."


class MailRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    owner: Annotated[Text, Field(description=_WHOSE)] = None


Owner = Annotated[str | None, Query(max_length=2000, description=_WHOSE)]


@router.get("/mail")
def get_mail(request: Request, reader: Store, token: Caller, owner: Owner = None) -> MailStatus:
    """Whether mail is `enabled`, is `on` for the owner or has a `problem`, and the latest `deliveries`."""
    whose = _whose(reader, token, owner) if token.owner or owner is not None else None
    with closing(Ledger(request.app.state.state_dir, create=False)) as ledger:
        return asking.status(reader, ledger, request.app.state.settings.mail, whose)


@router.get("/mail/preview")
def get_mail_preview(request: Request, reader: Store, ask: Ask, token: Caller, owner: Owner = None) -> MailPreview:
    """The owner's `digests`, each with `to`, `subject` and `body`. Nothing is sent."""

    def ask_if_it_answers(command: str, **arguments: object) -> object:
        try:
            return ask(command, **arguments)
        except HTTPException as error:
            raise HtmedicError(error.detail) from None

    settings, whose = request.app.state.settings, _whose(reader, token, owner)
    with closing(Ledger(settings.state_dir, create=False)) as ledger, open_reader(settings.state_dir, whose) as theirs:
        return asking.preview(theirs, ledger, settings.mail, settings.console_url, ask_if_it_answers, whose)


@router.post("/mail/off")
def post_mail_off(request: Request, reader: Store, token: Caller, body: MailRequest | None = None) -> MailStatus:
    """Stops the owner's digests. An owner needs no role for their own."""
    return _choose(request, reader, token, body, off=True)


@router.post("/mail/on")
def post_mail_on(request: Request, reader: Store, token: Caller, body: MailRequest | None = None) -> MailStatus:
    """Starts them again, with what happens from now on."""
    return _choose(request, reader, token, body, off=False)


def _choose(request: Request, reader: Reader, token: Token, body: MailRequest | None, off: bool) -> MailStatus:
    if not (token.owner or token.may_act):
        raise HTTPException(403, f"the token {token.name} may only view; another's mail needs the operator role")
    whose = _whose(reader, token, body.owner if body else None)
    with closing(Ledger(request.app.state.state_dir)) as ledger:
        asking.choose(reader, ledger, whose, off, token.name)
        return asking.status(reader, ledger, request.app.state.settings.mail, whose)


def _whose(reader: Reader, token: Token, named: str | None) -> str:
    if token.owner:
        own = token.owner if "@" in token.owner else asking.whole_name(reader, token.owner)
        if named is not None and named.strip() not in (own, own.partition("@")[0]):
            raise HTTPException(403, f"you are signed in as {own}, and can see and change only your own mail")
        return own
    return asking.whole_name(reader, named)


@pages.api_route(LINK_PATH, methods=["GET", "POST"])
def follow_mail_link(request: Request, owner: str = "", key: str = "") -> Response:
    """A GET changes nothing, as mail filters open every link."""
    state_dir, done = request.app.state.state_dir, request.method == "POST"
    with closing(Ledger(state_dir, create=False)) as ledger:
        if not hmac.compare_digest(key.encode(errors="replace"), ledger.signature(owner).encode()):
            raise HTTPException(403, "this link is damaged or incomplete; open all of it, or run htmedic mail off")
        if done:
            with open_reader(state_dir) as reader:
                asking.choose(reader, ledger, owner, True, "the link in a digest")
    return render(request, "mail_off.html", owner=owner, key=key, done=done)
