"""Who gets no mail, and so what each owner has yet to be told."""

import time
from fnmatch import fnmatchcase
from urllib.parse import urlencode

from htmedic.mail.ledger import Choice, Ledger
from htmedic.mail.news import News, news_of
from htmedic.mail.settings import MailSettings
from htmedic.mail.watching import Beginning, beginning
from htmedic.store.database import Database

BY_THE_SITE = "the site's settings"
LINK_PATH = "/mail/off"


def names_of(db: Database, owner: str) -> list[str]:
    """A bare name stands only for the user of a schedd's own domain."""
    name = owner.partition("@")[0]
    is_local = db.execute("SELECT 1 FROM main.jobs WHERE owner = ? AND user = ? LIMIT 1", (name, owner)).fetchone()
    return [owner, name] if is_local else [owner]


def choice_of(db: Database, ledger: Ledger, settings: MailSettings, owner: str) -> Choice:
    names = names_of(db, owner)
    if any(fnmatchcase(name, pattern) for name in names for pattern in settings.never):
        return Choice(off=True, who=BY_THE_SITE)
    return ledger.choice(names)


def declines(db: Database, ledger: Ledger, settings: MailSettings, address: str, is_local: bool) -> bool:
    """Whoever has turned mail off gets none about a colleague's jobs either. A local address is that of the pool's user."""
    mailbox, _, domain = address.partition("@")
    users = {address}
    for name in {mailbox, mailbox.partition("+")[0].lower()}:
        users.add(f"{name}@{domain}")
        if is_local:
            known = db.execute("SELECT user FROM main.jobs WHERE owner = ? AND user IS NOT NULL", (name,)).fetchone()
            users.update([name, *(known or ())])
    return any(choice_of(db, ledger, settings, user).off for user in users)


def untold_news(db: Database, ledger: Ledger, settings: MailSettings, owner: str) -> News:
    """What happened while an owner had mail off is history too."""
    choice, began = choice_of(db, ledger, settings, owner), beginning(db)
    if choice.off:
        return News()
    if choice.time > began.time:
        began = Beginning(choice.time, 1 << 62)
    return news_of(db, owner, ledger.told(owner), began, time.time() - settings.horizon_s)


def link_for(console_url: str, owner: str, signature: str) -> str:
    return f"{console_url}{LINK_PATH}?{urlencode({'owner': owner, 'key': signature}, errors='replace')}"
