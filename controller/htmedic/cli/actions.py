import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from htmedic.cli.client import read
from htmedic.cli.options import DURATION, Parsed, json_option, state_dir_option
from htmedic.cli.output import Table, clock, coloured, console, paging_note, plain, print_json, say, table
from htmedic.policy.decisions import Outcome
from htmedic.pool.fates import Fate
from htmedic.views import NotFound
from htmedic.views import actions as view
from htmedic.views.action_groups import action_groups
from htmedic.views.answers.acting import ActionGroup, ActionGroups, Actions, JournalEntry
from htmedic.views.wording.repairs import fates_text, result_text


def _action_id(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,17}", text.strip()):
        raise ValueError(f'"{text}" is not the id of an action, which is a number that htmedic actions shows')
    return int(text)


ACTION_ID = Parsed("id", _action_id)


@click.command()
@click.option("--job", metavar="ID", help="Only this job and its resubmissions.")
@click.option("--action", type=ACTION_ID, metavar="ID", help="Only this action by hand, job by job.")
@click.option("--owner")
@click.option("--rule")
@click.option("--who", metavar="NAME", help="Only what this token or user@local did.")
@click.option("--outcome", type=click.Choice([outcome.value for outcome in Outcome], case_sensitive=False))
@click.option("--fate", type=click.Choice([fate.value for fate in Fate]), help="Only the repairs of which this came.")
@click.option("--repairs", is_flag=True, help="Only the repairs.")
@click.option("--by-hand", is_flag=True, help="Only what a person asked for, and no rule advised.")
@click.option("--since", type=DURATION, help="Only this far back, such as 2h.")
@click.option("--all", "everything", is_flag=True, help="Include the decisions to do nothing.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=100, show_default=True)
@click.option("--offset", type=click.IntRange(0, 1 << 40), default=0, help="Skip so many of the newest.")
@state_dir_option
@json_option
def actions(state_dir: Path, as_json: bool, since: float | None, offset: int, **filters: Any) -> None:
    """List what htmedic did or advised, and why, newest first.

    An action by hand is one row, whose ID `htmedic undo` takes. --action ID, --fate, --repairs and --json give an
    entry for each job.
    """
    filters["since"] = None if since is None else time.time() - since
    filters["offset"] = offset
    given = {name: value for name, value in filters.items() if value is not None and value is not False}
    if not as_json and given.keys().isdisjoint(("action", "fate", "repairs")):
        with suppress(NotFound):  # an older controller has no groups, and an unknown job is refused again below
            grouped = read(state_dir, ActionGroups, "action-groups", partial(action_groups, **given), **given)
            note = paging_note("actions", offset, len(grouped.groups), more=grouped.more)
            return _show(_groups_table(grouped.groups), note)
    answer = read(state_dir, Actions, "actions", partial(view.actions, **given), **given)
    if as_json:
        return print_json(answer)
    return _show(actions_table(answer.actions), paging_note("entries", offset, len(answer.actions), more=answer.more))


def _show(rows: Table, note: str | None) -> None:
    if rows.rows or not note:
        console().print(rows if rows.rows else "No actions match.")
    if note:
        say(note)


def _by(entry: JournalEntry) -> str | None:
    return entry.who if entry.who != "htmedic" else entry.rule and f"rule {entry.rule}"


def _then(result: str | None) -> Text:
    return plain(f" → {result}" if result else "", "bold")


def _groups_table(groups: Iterable[ActionGroup]) -> Table:
    def row(group: ActionGroup) -> tuple[Any, ...]:
        entry, several = group.first, group.count > 1
        outcomes = [Text(f"{count:,} " * several) + coloured(name) for name, count in group.outcomes.items()]
        if group.undone:
            outcomes.append(Text(f"{group.undone:,} " * (group.undone < group.count) + "undone"))
        action, became = entry.shown_as or ", ".join(group.kinds), "back" if entry.shown_as == "undo" else "resubmitted"
        detail = entry.detail if not several else group.new_jobs and f"{became} as {group.new_jobs}"
        what = plain(f"{group.jobs}: {entry.reason}" + (f" — {detail}" if detail else ""))
        what += _then(fates_text(group.fates) if several else result_text(entry))
        return entry.action_id, clock(entry.time), action, Text(", ").join(outcomes), _by(entry), what

    return table((">ID", "TIME", "ACTION", "OUTCOME", "BY", "JOBS AND REASON"), map(row, groups), wrap_last=True)


def actions_table(entries: Iterable[JournalEntry], with_job: bool = True, with_evidence: bool = False) -> Table:
    def row(entry: JournalEntry) -> tuple[Any, ...]:
        lines = [plain(entry.reason + (f" — {entry.detail}" if entry.detail else "")) + _then(result_text(entry))]
        lines += [plain(fact, "dim") for fact in entry.evidence] * with_evidence
        job = [entry.job] * with_job
        what = entry.shown_as or entry.kind, coloured(entry.outcome), _by(entry), Text("\n").join(lines)
        return entry.action_id, clock(entry.time), *job, *what

    return table(
        (">ID", "TIME", *["JOB"] * with_job, "ACTION", "OUTCOME", "BY", "REASON"), map(row, entries), wrap_last=True
    )
