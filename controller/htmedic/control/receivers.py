"""Where notices go: the policy's webhook, and each of its Apprise URLs."""

import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from htmedic.control import through_apprise, webhook
from htmedic.control.errands import Errand
from htmedic.policy.model import Notify
from htmedic.toml_model import line_of
from htmedic.views.notices import Message
from htmedic_protocol.errors import HtmedicError
from htmedic_protocol.text import decode

_STEPS = 4  # of one sending, each of which may take the whole time-out


@dataclass(frozen=True)
class NoticeReceiver:
    name: str  # safe to show
    url: str = field(repr=False)
    is_webhook: bool
    timeout_s: float

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.is_webhook} {self.url}".encode()).hexdigest()[:16]

    def send(self, message: Message) -> Errand:
        allowed_s = _STEPS * self.timeout_s
        if self.is_webhook:
            return Errand(allowed_s, webhook.post, self.url, message.as_json(), self.timeout_s)
        body = "\n\n".join(message.lines)
        return Errand(allowed_s, through_apprise.send, self.url, message.title, body, self.timeout_s)


def receivers_of(notify: Notify) -> list[NoticeReceiver]:
    own = [NoticeReceiver("the webhook", notify.url, True, notify.timeout)] if notify.url else []
    return own + [
        NoticeReceiver(f"apprise URL {number} ({url.partition('://')[0]})", url, False, notify.timeout)
        for number, url in enumerate(notify.apprise, 1)
    ]


class UrlCheck:
    """Asks Apprise about a policy file's URLs, one after another. With none, it starts nothing."""

    def __init__(self, notify: Notify, path: Path | None) -> None:
        self._path = path
        self._left = [each for each in receivers_of(notify) if not each.is_webhook]
        self._errand: Errand | None = None

    def has_passed(self) -> bool:
        """False while it is under way. Raises for a URL that cannot be used."""
        while self._left:
            self._errand = self._errand or Errand(30, through_apprise.check, self._left[0].url)
            if not self._errand.has_ended():
                return False
            receiver, failure, self._errand = self._left.pop(0), self._errand.failure, None
            if failure:
                raise HtmedicError(f"{self._path}:{self._line_with(receiver.url)}: {receiver.name} {failure.problem}")
        return True

    def wait(self) -> None:
        while not self.has_passed():
            time.sleep(0.05)

    def close(self) -> None:
        if self._errand:
            self._errand.stop()

    def _line_with(self, url: str) -> int:
        try:
            text = decode(self._path.read_bytes()) if self._path else ""
        except OSError:
            return 1
        return line_of(text, ("notify", "apprise"), url)
