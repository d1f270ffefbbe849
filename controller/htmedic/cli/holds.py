from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from htmedic.cli.filters import selection_from
from htmedic.cli.loading import loading
from htmedic.cli.options import FILE, filter_options, json_option, policy_option, state_dir_option
from htmedic.cli.output import age, console, labelled, paging_note, plain, print_json
from htmedic.views.answers.holds import Holds
from htmedic.views.selection import Selection
from htmedic_protocol.text import counted, shorten

_LONGEST_REASON = 220
_NAMED = 5
_GROUPS = 30


@click.command()
@click.option("--ads", type=FILE, metavar="FILE", help="Read saved condor_q output, such as -long; - is stdin.")
@filter_options
@click.option("--full", is_flag=True, help="Show a whole example of each reason.")
@click.option("--limit", type=click.IntRange(1, 100_000), help=f"Groups to show. Default: {_GROUPS}, or all as JSON.")
@click.option("--offset", type=click.IntRange(0, 1 << 40), default=0, metavar="N", help="Skip this many groups.")
@policy_option
@state_dir_option
@json_option
def holds(
    ads: Path | None,
    full: bool,
    limit: int | None,
    offset: int,
    policy: Path | None,
    state_dir: Path,
    as_json: bool,
    **filters: Any,
) -> None:
    """Group held jobs by cause and reason, with what htmedic will do and what their owners should change.

    With no controller, or with --policy, it asks the schedds.
    """
    answer = _ask(ads, policy, state_dir, selection_from(filters))
    problems = len(answer.groups)
    answer.groups = answer.groups[offset:][: limit or (None if as_json else _GROUPS)]
    if as_json:
        shown = {group.group for group in answer.groups}
        answer.jobs = {name: job for name, job in answer.jobs.items() if job.group in shown}
        print_json(answer)
        return
    out = console()
    out.print(f"{counted(answer.total, 'held job')}" + (f", {counted(problems, 'problem')}" * bool(answer.total)))
    for group in answer.groups:
        out.print()
        title = plain(f"{counted(group.count, 'job')}  {group.cause}", "bold")
        out.print(Text.assemble(title, plain(f"  held because {group.summary}"), plain(f"  [{group.group}]", "dim")))
        more = f" and {group.count - len(group.examples):,} more" * (group.count > len(group.examples))
        for label, text in (
            ("reason", group.example if full else shorten(group.reason, _LONGEST_REASON)),
            ("owners", _top(group.owners)),
            ("jobs", f"{', '.join(group.examples)}{more}; the oldest for {age(group.oldest)}"),
            ("htmedic", _top(group.plans, "; ")),
            *(("tried" * (not place), sentence) for place, sentence in enumerate(group.experience.sentences)),
            ("to fix", group.remedy),
        ):
            out.print(labelled(plain(f"  {label:<9}", "dim"), text))
    if note := paging_note("problems", offset, len(answer.groups), problems):
        out.print(f"\n{note}")


def _ask(ads: Path | None, policy: Path | None, state_dir: Path, selection: Selection) -> Holds:
    """Each of the three sources takes longer to load than to answer, so only those that are asked are loaded."""
    if ads:
        with loading():
            from htmedic.cli.saved_holds import holds_in
        return holds_in(ads, policy, selection)
    if not policy:
        with loading():
            from htmedic.cli.client import Client, NoController
        with suppress(NoController):
            return Client(state_dir).get(Holds, "holds", **selection.given())
    with loading():
        from htmedic.cli.without_controller import holds_here
    return holds_here(policy, state_dir, selection)


def _top(counts: dict[str, int], separator: str = ", ") -> str:
    named = [f"{name} ({count:,})" if len(counts) > 1 else name for name, count in list(counts.items())[:_NAMED]]
    return separator.join(named) + f" and {len(counts) - _NAMED} more" * (len(counts) > _NAMED)
