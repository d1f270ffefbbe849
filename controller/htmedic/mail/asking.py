"""What `htmedic mail` asks for: a preview, how things stand, and turning it off or on."""

import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from htmedic.mail.choices import BY_THE_SITE, choice_of, declines, link_for, names_of, untold_news
from htmedic.mail.digest import digest
from htmedic.mail.ledger import Choice, Ledger
from htmedic.mail.news import News, news_of
from htmedic.mail.routing import NO_ADDRESS, EmailDomains, shares
from htmedic.mail.settings import MailSettings
from htmedic.mail.watching import STUCK, Beginning
from htmedic.store.database import read_meta
from htmedic.views import Ambiguous
from htmedic.views.answers.mail import MailDelivery, MailPreview, MailStatus
from htmedic.views.owners import owner_meant
from htmedic.views.reading import Reader
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import counted, listed
from htmedic_protocol.units import format_duration

_DAY_S = 86400
_SHOWN = 10
_OWNER = re.compile(r"[^\s@*?]{1,128}(@[^\s@*?]{1,253})?")
_UNDELIVERED = ("refused", "no_address", "expired")
_NO_SERVER = "No mail is sent, as the controller's settings name no server under [mail]."
_OUTCOMES = {
    "waiting": "waits for the server",
    "sent": "was sent",
    "refused": "was refused",
    "no_address": "was not sent",
    "expired": "was given up",
    "withdrawn": "was withdrawn",
}


def whole_name(reader: Reader, text: str | None) -> str:
    """The `User` that is meant. A name that has no jobs stays as it is."""
    if text is None:
        raise HtmedicError("name the owner whose mail is meant, such as alice")
    if not (_OWNER.fullmatch(text.strip()) and text.isprintable()):
        raise HtmedicError(f'"{text}" is not an owner; give one name, such as alice or alice@example.org')
    meant = owner_meant(reader, text.strip()) or text
    query = "SELECT DISTINCT user FROM jobs WHERE owner = ? AND user IS NOT NULL ORDER BY 1"
    users = [user for (user,) in reader.db.execute(query, (meant,))]
    if len(users) > 1:
        raise Ambiguous(f'the owner "{meant}" could be several people; write {" or ".join(users[:_SHOWN])}')
    return users[0] if users else meant


def preview(
    reader: Reader, ledger: Ledger, settings: MailSettings, console_url: str | None, ask: Callable[..., Any], owner: str
) -> MailPreview:
    """`reader` is limited to the owner. It marks nothing as told, and its link turns nothing off."""
    notes = [] if settings.server else [_NO_SERVER]
    if (choice := choice_of(reader.db, ledger, settings, owner)).off:
        notes.append(_turned_off(owner, choice))
    news = untold_news(reader.db, ledger, settings, owner) if settings.server else News()
    if not news:
        news = news_of(reader.db, owner, {}, Beginning(0, 0), time.time() - _DAY_S)
        news.troubles, news.still_held = news.troubles + news.still_held, []
        if not news and news.own_exits:
            failed = counted(len(news.own_exits), "job")
            notes.append(
                f"No digest is due for a program's own exit status; htmedic why explains the {failed} with one."
            )
        elif not news:
            notes.append(
                f"There is nothing to tell {owner}: no job is in trouble, and none was changed in the last day."
            )
        elif not notes:
            notes.append(
                "Nothing is new, so no digest is due. This one tells of all that is held, and of the last day."
            )
    domains = EmailDomains(settings, ask)
    unwilling = partial(declines, reader.db, ledger, settings)
    found = shares(owner, news, lambda schedd: domains.of(schedd) or "", settings.domains, unwilling)
    if domains.errors:
        notes.append(f"The address may differ, as {listed(sorted(domains.errors))} cannot be asked for EMAIL_DOMAIN.")
    if any(share.address is None for share in found):
        notes.append(f"A digest with no recipient is not sent: {NO_ADDRESS}.")
    digests = []
    for share in found:
        link = console_url and link_for(console_url, share.addressee(owner), "PREVIEW")
        digests.append(digest(reader, owner, share, settings, link, time.time()))
    return MailPreview(owner=owner, digests=digests, notes=notes)


def choose(reader: Reader, ledger: Ledger, owner: str, off: bool, who: str) -> None:
    ledger.choose(names_of(reader.db, owner), Choice(off, time.time(), who))


def status(reader: Reader, ledger: Ledger, settings: MailSettings, owner: str | None) -> MailStatus:
    """Of one owner, or of the pool. An owner is told that mail is stuck, and not the site's details."""
    now, problems = time.time(), read_meta(reader.db, "controller", {}).get("problems", [])
    problem = next((each for each in problems if each.startswith(STUCK) and settings.server), None)
    choice = choice_of(reader.db, ledger, settings, owner) if owner else Choice()
    answer = MailStatus(
        enabled=bool(settings.server),
        owner=owner,
        on=not choice.off,
        problem=f"{STUCK}the pool's administrator can see why" if problem and reader.owner else problem,
        waiting=ledger.count(["waiting"], owner=owner),
        sent_last_day=ledger.count(["sent"], now - _DAY_S, owner),
        undelivered_last_day=ledger.count(_UNDELIVERED, now - _DAY_S, owner),
        turned_off=[] if owner else ledger.turned_off(),
        deliveries=ledger.latest([*_OUTCOMES] if owner else ["waiting", *_UNDELIVERED], _SHOWN, owner),
    )
    lines, gathering = [] if settings.server else [_NO_SERVER], ledger.gatherings()
    if owner:
        lines.append(_turned_off(owner, choice) if choice.off else f"Mail is on for {owner}.")
        if settings.server and not choice.off:
            pace = f"once it has gathered for {format_duration(settings.gather)}"
            lines.append(f"News is sent {pace}, and at most every {format_duration(settings.interval)}.")
            lines += ["There is news for the next digest."] * (owner in gathering)
    else:
        lines += [f"Mail goes through {settings.server}:{settings.server_port}."] * answer.enabled
        lines.append(f"In the last day: {answer.sent_last_day:,} sent, {answer.undelivered_last_day:,} not delivered.")
        lines.append(
            f"In the outbox: {answer.waiting:,}. With news for their next digest: {counted(len(gathering), 'owner')}."
        )
        lines += [f"Turned off for {listed(answer.turned_off, _SHOWN)}."] * bool(answer.turned_off)
    lines += [f"Problem: {answer.problem}."] * bool(answer.problem)
    answer.sentences = [*lines, *(_delivery_text(each, now) for each in answer.deliveries)]
    return answer


def _turned_off(owner: str, choice: Choice) -> str:
    back = "" if choice.who == BY_THE_SITE else "; htmedic mail on turns it on again"
    return f"Mail is off for {owner}, by {choice.who}{back}."


def _delivery_text(delivery: MailDelivery, now: float) -> str:
    to = f" to {delivery.address}" if delivery.address not in (None, delivery.owner) else ""
    detail = f": {delivery.detail}" if delivery.detail else ""
    ago = format_duration(max(0, now - delivery.time))
    return f"{ago} ago, a digest for {delivery.owner}{to} {_OUTCOMES[delivery.outcome]}{detail}."
