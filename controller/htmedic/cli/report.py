import time
from pathlib import Path

import click
from rich.text import Text

from htmedic.cli.client import read
from htmedic.cli.options import Parsed, json_option, state_dir_option
from htmedic.cli.output import Cell, console, plain, print_json, table
from htmedic.views import report as view
from htmedic.views.answers.report import Period, PoolReport
from htmedic.views.wording.report import amount_text, change_text, sections

_COLUMNS = 80
_LABEL, _FIGURE = 32, 13  # the least widths, so that the sections line up


@click.command()
@click.option(
    "--since",
    type=Parsed("duration", view.parse_length_s),
    default="7d",
    show_default=True,
    help="The period's length.",
)
@state_dir_option
@json_option
def report(since: float, state_dir: Path, as_json: bool) -> None:
    """Sum up holds, repairs, lost work, waste and bad nodes, against the period before."""
    answer = read(state_dir, PoolReport, "report", lambda reader: view.report(reader, since), since=f"{since:.0f}s")
    if as_json:
        print_json(answer)
        return
    out = console()

    def paragraph(text: str, style: str = "") -> None:
        for line in plain(text, style).wrap(out, min(out.width, _COLUMNS)):
            line.rstrip()
            out.print(line)

    paragraph("htmedic report" + f", on the jobs of {answer.owner}" * bool(answer.owner), "bold")
    paragraph(f"This period:   {_times(answer.current)}")
    paragraph(f"Period before: {_times(answer.previous)}")
    for note in answer.notes:
        paragraph(note, "yellow")
    compared = not answer.notes
    headings = (
        "".ljust(_LABEL),
        ">" + "THIS PERIOD".rjust(_FIGURE),
        ">" + "BEFORE".rjust(_FIGURE),
        *[">" + "CHANGE".rjust(_FIGURE + 2)] * compared,
    )
    for section in sections(answer):
        out.print()
        paragraph(section.title, "bold")
        paragraph(section.remark, "dim")
        rows: list[tuple[Cell, ...]] = [
            (
                Text("  " * line.depth) + plain(line.label),
                amount_text(line.figure.current, answer.current),
                amount_text(line.figure.previous, answer.previous),
                *[change_text(line.figure)] * compared,
            )
            for line in section.lines
        ]
        out.print(table(headings, rows))


def _times(period: Period) -> str:
    since, until = (time.localtime(moment) for moment in (period.since, period.until))
    return f"{time.strftime('%Y-%m-%d %H:%M', since)} to {time.strftime('%Y-%m-%d %H:%M %Z', until)}"
