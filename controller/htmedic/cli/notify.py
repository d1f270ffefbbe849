from pathlib import Path

import click

from htmedic.cli.client import user_name
from htmedic.cli.options import FILE, json_option, state_dir_option
from htmedic.cli.output import print_json
from htmedic_protocol.errors import HtmedicError


@click.group()
def notify() -> None:
    """Try the receivers of operators' notices."""


@notify.command()
@click.option("--policy", "policy_file", type=FILE, help="The policy file. Default: the controller's policy.")
@state_dir_option
@json_option
def test(policy_file: Path | None, state_dir: Path, as_json: bool) -> None:
    """Send a test notice to each receiver under [notify]. The exit status is 1 if any did not take it."""
    from htmedic.control.receivers import UrlCheck, receivers_of
    from htmedic.operations.connecting import chosen_policy, readable_store
    from htmedic.store.database import read_meta
    from htmedic.views.notices import trial_message

    db = readable_store(state_dir)
    if db is None and policy_file is None:
        raise HtmedicError(f"cannot read a controller's store in {state_dir}; run this as its user, or give --policy")
    settings, console_url = chosen_policy(policy_file, db).notify, read_meta(db, "console_url") if db else None
    if db:
        db.close()
    if not (receivers := receivers_of(settings)):
        raise HtmedicError("the policy names no receiver; set url or apprise under [notify]")
    if policy_file:
        UrlCheck(settings, policy_file).wait()
    errands = {receiver.name: receiver.send(trial_message(user_name(), console_url)) for receiver in receivers}
    problems = {name: failure.problem if (failure := errand.wait()) else None for name, errand in errands.items()}
    if as_json:
        print_json({"receivers": [{"name": name, "problem": problem} for name, problem in problems.items()]})
    else:
        for name, problem in problems.items():
            click.echo(f"{name} {problem or 'took it'}")
    if any(problems.values()):
        raise SystemExit(1)
