"""Posts one message to the policy's webhook. It blocks, so it runs as an errand."""

import http.client
import json
import urllib.error
import urllib.request

from htmedic.control.errands import ErrandFailure, refusal
from htmedic.no_redirects import NoRedirects
from htmedic_protocol import __version__


def post(url: str, body: dict[str, object], timeout_s: float) -> ErrandFailure | None:
    headers = {"Content-Type": "application/json", "User-Agent": f"htmedic/{__version__}"}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(NoRedirects).open(request, timeout=timeout_s):
            return None
    except urllib.error.HTTPError as error:
        return refusal(error.code)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)  # the error's own words may quote the address
        return ErrandFailure(f"could not be reached: {getattr(cause, 'strerror', None) or type(cause).__name__}")
