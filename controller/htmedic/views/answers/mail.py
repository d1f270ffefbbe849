"""The owners' digests."""

from typing import Literal

from htmedic.views.answers import Answer


class MailDelivery(Answer):
    owner: str
    address: str | None
    time: float
    outcome: Literal["waiting", "sent", "refused", "no_address", "expired", "withdrawn"]
    detail: str | None
    """The server's last answer, or why it was not asked."""


class MailStatus(Answer):
    enabled: bool
    """Whether the site names a server."""
    owner: str | None = None
    on: bool = True
    """False if that owner gets no mail, by their choice or the site's."""
    problem: str | None = None
    """Why mail is stuck."""
    waiting: int = 0
    """Digests that the server has yet to take."""
    sent_last_day: int = 0
    undelivered_last_day: int = 0
    turned_off: list[str] = []
    """Without `owner`, everyone who has turned it off."""
    deliveries: list[MailDelivery] = []
    """The latest: of that owner, or else those that were not sent."""
    sentences: list[str] = []


class Digest(Answer):
    to: str | None
    """Null if there is no address that mail may go to."""
    subject: str
    body: str


class MailPreview(Answer):
    owner: str
    digests: list[Digest]
    """One for each address that the owner's jobs name."""
    notes: list[str]
    """Why they would not be sent as they are shown."""
