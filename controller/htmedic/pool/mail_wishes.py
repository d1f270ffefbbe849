"""What a job's ad says about mail. A job keeps it as one text, which its siblings share, and most have none."""

import json
from functools import lru_cache
from typing import NamedTuple


class MailWish(NamedTuple):
    notify_user: str | None = None
    uid_domain: str | None = None
    off: bool = False


@lru_cache(maxsize=1024)
def wish_text(wish: MailWish) -> str | None:
    return json.dumps(wish) if any(wish) else None


@lru_cache(maxsize=1024)
def wish_from(text: str | None) -> MailWish:
    return MailWish(*json.loads(text)) if text else MailWish()
