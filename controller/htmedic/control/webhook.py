"""Posts notices to the policy's webhook."""

import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Sequence

from htmedic.no_redirects import NoRedirects
from htmedic.policy.model import Notify
from htmedic_protocol import __version__
from htmedic_protocol.text import counted

Notice = dict[str, str | float | None]

_PAUSES_S = (0, 1, 3)
_NAMED_IN_TEXT = 5


def post(target: Notify, rule: str, notices: Sequence[Notice], text: str | None = None) -> str | None:
    """Blocks. Returns what went wrong, if anything; never the address, which often holds a secret."""
    if not target.url:
        return "the policy names no webhook"
    # Chat services read markup and mentions in `text`, so nothing that a job's owner wrote goes there.
    jobs = ", ".join(str(notice["job"]) for notice in notices[:_NAMED_IN_TEXT]) + (
        ", …" * (len(notices) > _NAMED_IN_TEXT)
    )
    text = text or f"htmedic rule {rule}: {counted(len(notices), 'job')} ({jobs})"
    body = {"text": text, "rule": rule, "notices": notices}
    headers = {"Content-Type": "application/json", "User-Agent": f"htmedic/{__version__}"}
    request = urllib.request.Request(target.url, json.dumps(body).encode(), headers)
    problem = None
    for pause_s in _PAUSES_S:
        time.sleep(pause_s)
        try:
            with urllib.request.build_opener(NoRedirects).open(request, timeout=target.timeout):
                return None
        except urllib.error.HTTPError as error:
            problem = f"the webhook answered {error.code}"
            if error.code < 500 and error.code != 429:
                break
        except (OSError, ValueError, http.client.HTTPException) as error:
            problem = f"the webhook could not be reached: {getattr(error, 'reason', type(error).__name__)}"
    return problem
