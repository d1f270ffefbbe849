"""Slack, Teams, Mattermost, mail and the rest. Apprise is large and blocks, so these run only as errands."""

import logging
import re
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING

from htmedic.control.errands import ErrandFailure, refusal

if TYPE_CHECKING:
    from apprise import NotifyBase

_OLD_TEAMS = re.compile(r"msteams://|https://[^/]*\b(webhook|outlook)\.office(365)?\.com/", re.IGNORECASE)
_TEAMS = ("workflow", "workflows")


def check(url: str) -> ErrandFailure | None:
    """Sends nothing."""
    if _OLD_TEAMS.match(url):
        return ErrandFailure(
            "is a Teams connector, which Microsoft has retired; give the URL of a Teams workflow", True
        )
    if _service(url) is not None:
        return None
    if url.lower().startswith("http"):
        return ErrandFailure("is no service that Apprise knows; a webhook of your own goes in url", True)
    return ErrandFailure(
        "is not a URL that Apprise can use; see https://appriseit.com/services/ for each service's", True
    )


def send(url: str, title: str, body: str, timeout_s: float) -> ErrandFailure | None:
    import apprise

    if (service := _service(url)) is None:
        return check(url)
    service.socket_connect_timeout = service.socket_read_timeout = timeout_s
    body_format = apprise.NotifyFormat.TEXT
    if service.secure_protocol == _TEAMS:  # a card makes no link of a bare address
        body, body_format = re.sub(r"https?://\S+", r"[Open](\g<0>)", body), apprise.NotifyFormat.MARKDOWN
    sender, said, log = apprise.Apprise(), BufferingHandler(1000), logging.getLogger("apprise")
    sender.add(service)
    log.addHandler(said)
    try:
        if sender.notify(body, title, apprise.NotifyType.WARNING, body_format):
            return None
    finally:
        log.removeHandler(said)
    return _failure_in(" ".join(record.getMessage() for record in said.buffer))


def _service(url: str) -> "NotifyBase | None":
    import apprise

    asset = apprise.AppriseAsset(
        app_id="htmedic", app_desc="htmedic", app_url="", image_url_mask="", image_url_logo="", http_redirects=False
    )
    return apprise.Apprise.instantiate(url, asset)


def _failure_in(logged: str) -> ErrandFailure:
    """Apprise tells why only in its log, whose lines may quote the address."""
    if status := re.search(r"error=([345]\d\d)\b", logged):
        return refusal(int(status[1]))
    return ErrandFailure("could not be reached, or refused it" if "onnection error" in logged else "did not take it")
