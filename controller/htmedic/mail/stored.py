"""The same answers with no controller running, by the settings that it last had."""

from contextlib import closing
from pathlib import Path

from htmedic.mail import asking
from htmedic.mail.ledger import Ledger
from htmedic.mail.settings import MailSettings
from htmedic.mail.watching import SETTINGS
from htmedic.store.database import read_meta
from htmedic.views.answers.mail import MailPreview, MailStatus
from htmedic.views.reading import open_reader
from htmedic_protocol.errors import HtmedicError


def _nobody_to_ask(*_: object, **__: object) -> None:
    raise HtmedicError("no controller is running")


class StoredMail:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        with open_reader(state_dir) as reader:
            self._settings = MailSettings.model_validate(read_meta(reader.db, SETTINGS, {}))

    def status(self, owner: str | None) -> MailStatus:
        with open_reader(self._state_dir) as reader, closing(Ledger(self._state_dir, create=False)) as ledger:
            return asking.status(reader, ledger, self._settings, None if owner is None else self._whose(owner))

    def preview(self, owner: str | None) -> MailPreview:
        whose = self._whose(owner)
        with open_reader(self._state_dir, whose) as reader, closing(Ledger(self._state_dir, create=False)) as ledger:
            return asking.preview(reader, ledger, self._settings, None, _nobody_to_ask, whose)

    def choose(self, owner: str | None, off: bool, who: str) -> MailStatus:
        whose = self._whose(owner)
        with open_reader(self._state_dir) as reader, closing(Ledger(self._state_dir)) as ledger:
            asking.choose(reader, ledger, whose, off, who)
        return self.status(whose)

    def _whose(self, owner: str | None) -> str:
        with open_reader(self._state_dir) as reader:
            return asking.whole_name(reader, owner)
