"""What jobs and schedds say about where mail goes."""

from htmedic.pool.mail_wishes import MailWish, wish_text
from htmedic.schedd.queue import AdKind, ClassAd, Queue
from htmedic.schedd.values import has, text, value

FOR_MAIL = ("NotifyUser", "UidDomain", "HTMedicMail")
_LONGEST = 400  # more than any address


def mail_wish(ad: ClassAd) -> str | None:
    if not any(has(ad, name) for name in FOR_MAIL):
        return None
    address, domain = (_cut((text(ad, name) or "").strip(" ")) or None for name in ("NotifyUser", "UidDomain"))
    off = str(value(ad, "HTMedicMail")).strip().lower() in ("false", "0", "no", "off")
    return wish_text(MailWish(address, domain, off))


def _cut(written: str) -> str:
    """With a mark, so that what is left is never an address."""
    return written[:_LONGEST] + "…" * (len(written) > _LONGEST)


def email_domain(queue: Queue) -> str:
    """Empty if the schedd has none."""
    return queue.settings(AdKind.SCHEDD, ["EMAIL_DOMAIN"]).get("EMAIL_DOMAIN", "").strip()
