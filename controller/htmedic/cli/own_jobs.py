"""Whose jobs a command keeps to when it asks the schedds itself, so that it shows no more than the controller would."""

from contextlib import suppress
from pathlib import Path

from htmedic.cli.client import Client, account_name
from htmedic.views.answers.pool import Me
from htmedic_protocol.errors import HtmedicError


def only_owner(state_dir: Path) -> str | None:
    """None for a caller who may see everyone's, or who has no controller."""
    try:
        client = Client(state_dir)
    except HtmedicError:
        return None
    try:
        return client.get(Me, "me").owner
    except HtmedicError:
        return presumed_owner(client)


def presumed_owner(client: Client) -> str | None:
    """For when the controller cannot say. Without a token, the caller would have signed in as their pool user."""
    if not client.signs_in:
        return None
    with suppress(HtmedicError, ImportError):
        from htmedic.schedd.checkup import callers_user
        from htmedic.schedd.condor import CondorSite
        from htmedic.schedd.worker import Worker

        with Worker(CondorSite(), "this host's schedd") as worker:
            return worker.call_and_wait(callers_user) or account_name()
    return account_name()
