import sqlite3
import sys
from contextlib import closing, nullcontext, suppress
from pathlib import Path

import click
from rich.text import Text

from htmedic.cli.client import Client, NoController
from htmedic.cli.doctor_sign_in import sign_in_checks
from htmedic.cli.options import json_option, policy_option, state_dir_option
from htmedic.cli.output import coloured, console, plain, print_json, table
from htmedic.operations.check import Check
from htmedic.operations.doctor_mail import mail_checks
from htmedic.views import NotFound
from htmedic.views.answers.mail import MailStatus
from htmedic.views.answers.nodes import Nodes
from htmedic.views.answers.pool import Status
from htmedic.views.answers.signing_in import SelfService
from htmedic_agent.mounts import Mounts
from htmedic_protocol.errors import HtmedicError

_TO_PASTE = """\
# Add all from here on to the end of the policy file. Holds with codes 3 and 26 are acted on only once the policy
# names them, as these entries do; and rules only advise without act = true or --act."""


@click.command()
@state_dir_option
@policy_option
@json_option
def doctor(state_dir: Path, policy: Path | None, as_json: bool) -> None:
    """Check versions, cgroups, event logs, keys, rights and the site's hold expressions, and print the fix for each finding.

    Run it as the controller's user. It changes nothing, and exits with 1 if it finds an error. Without --policy,
    it checks the policy that the controller here last ran with. On an access point that names a controller,
    anyone can run it, and it checks that they can sign in there.
    """
    client = None
    with suppress(NoController):
        client = Client(state_dir)
    findings = sign_in_checks(client) if client and client.signs_in else _examine(client, state_dir, policy)
    entries = "\n".join(dict.fromkeys(finding.entries for finding in findings if finding.entries))
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings], "policy": entries})
    else:
        rows = [
            (coloured(level), subject, Text("\n").join([plain(text), *[plain(f"Fix: {fix}", "bold")] * bool(fix)]))
            for level, subject, text, fix, _ in findings
        ]
        console().print(table(("", "SUBJECT", "FINDING"), rows, wrap_last=True))
        if entries:
            click.echo(f"\n{_TO_PASTE}\n\n{entries}", nl=False)
    sys.exit(any(finding.level == "error" for finding in findings))


def _examine(client: Client | None, state_dir: Path, policy: Path | None) -> list[Check]:
    from htmedic.operations.connecting import chosen_policy, readable_store  # a researcher's check needs no bindings
    from htmedic.operations.doctor import examine
    from htmedic.operations.doctor_self_service import recent_domains, self_service_checks

    nodes = service = None
    schedds: list[str] = []
    if client:
        with suppress(NoController):
            nodes = client.get(Nodes, "nodes").nodes
            status = client.get(Status, "status")
            schedds = [each.name for each in status.schedds if not each.error]
            with suppress(NotFound):  # an older controller
                service = None if status.simulated else client.get(SelfService, "self-service")
    db = readable_store(state_dir)
    damage, domains = [], {}
    try:
        with closing(db) if db else nullcontext():
            chosen = chosen_policy(policy, db)
            domains = recent_domains(db) if db else {}
    except sqlite3.Error as error:
        chosen = chosen_policy(policy, None)
        damage = [Check("error", "store", f"it cannot be read: {error}", "Restore a backup with htmedic restore.")]
    findings = examine(state_dir, Mounts().describe(), nodes, chosen)
    if service:
        findings += self_service_checks(service, schedds, domains)
    if client:
        findings += _mail(client)
    return findings + damage


def _mail(client: Client) -> list[Check]:
    try:
        return mail_checks(client.get(MailStatus, "mail"))
    except (NoController, NotFound):  # an older controller sends none
        return []
    except HtmedicError as error:
        return [Check("error", "mail", str(error), "see the controller's log")]
