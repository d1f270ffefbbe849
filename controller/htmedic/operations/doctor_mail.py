"""Whether the owners' digests get through."""

from htmedic.operations.check import Check
from htmedic.views.answers.mail import MailStatus
from htmedic_protocol.text import counted


def mail_checks(status: MailStatus) -> list[Check]:
    """The controller tries its server as it starts, so a fault shows before any digest is due."""
    if not status.enabled:
        return []
    if status.problem:
        return [Check("error", "mail", status.problem, "check the server, and [mail] in the controller's settings")]
    if late := status.undelivered_last_day + status.waiting:
        text = f"{counted(late, 'digest')} did not get through, or not yet"
        return [Check("warning", "mail", text, "htmedic mail status says whose, and why")]
    return [Check("ok", "mail", f"{counted(status.sent_last_day, 'digest')} sent in the last day")]
