"""A digest's words, which are those of `why`, `holds` and `actions`. Each part has a most, so the whole has one.

Whatever a job wrote is on lines that begin with `>`, and only htmedic's own commands and submit lines are indented by four.
"""

import json
import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

from htmedic.mail.news import Deed, News, Trouble
from htmedic.mail.routing import MOST_NAMED_ADDRESSES, Share
from htmedic.mail.settings import MailSettings
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import State
from htmedic.store.database import Row, select
from htmedic.store.journal import Journal
from htmedic.views.answers.mail import Digest
from htmedic.views.holds import hold_in, plans_for
from htmedic.views.jobs import job_id
from htmedic.views.problems import group_of, group_state
from htmedic.views.reading import Reader
from htmedic.views.repairs import in_order
from htmedic.views.why import why
from htmedic.views.wording.entries import sentence
from htmedic.views.wording.problems import title
from htmedic.views.wording.repairs import fates_text
from htmedic.views.wording.why import laid_out
from htmedic_protocol.text import counted, listed, printable, shorten

_Item = TypeVar("_Item")

_WIDTH = 76
_MOST_PARAGRAPHS, _MOST_PROGRAMS, _MOST_PLANS, _MOST_TO_COPY = 8, 6, 3, 6
_LONGEST_SENTENCE, _LONGEST_QUOTE, _LONGEST_COMMAND = 600, 400, 500
_NO_PROGRAM = "no name"


def digest(reader: Reader, owner: str, share: Share, settings: MailSettings, link: str | None) -> Digest:
    """`reader` is limited to the owner. `link` turns their mail off."""
    news = share.news
    parts = [
        _said(f"This is htmedic, with news of the HTCondor jobs of {shorten(owner, 100)}."),
        *_section("What happened, and what is left for you", _troubles(reader, news)),
        *_section("What was done", _deeds(reader, news.deeds)),
        *_section("What came of earlier repairs", _deeds(reader, news.sequels)),
        *_section("Submit lines to change", _submit_lines(reader, news)),
        ["-- ", *_footer(owner, share, settings, link)],
    ]
    return Digest(to=share.address, subject=_subject(news), body="\n\n".join(map("\n".join, parts)) + "\n")


def _subject(news: News) -> str:
    states = Counter(group_state(each.state) or "in trouble" for each in news.troubles)
    told = [f"{counted(count, 'job')} {state}" for state, count in states.most_common()]
    if news.deeds:
        verb = "repaired" if all(each.fate for each in news.deeds) else "changed"
        told.append(f"{counted(len({each.job for each in news.deeds}), 'job')} {verb}")
    return f"[htmedic] {', '.join(told)}"


def _section(heading: str, paragraphs: Iterable[list[str]]) -> list[list[str]]:
    found = list(paragraphs)
    return [[heading, "=" * len(heading)], *found] if found else []


def _largest_first(items: Iterable[_Item], likeness: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups = defaultdict[Hashable, list[_Item]](list)
    for each in items:
        groups[likeness(each)].append(each)
    return sorted(groups.values(), key=len, reverse=True)


def _troubles(reader: Reader, news: News) -> Iterator[list[str]]:
    groups = _largest_first(news.troubles, lambda each: (each.problem, group_state(each.state), each.hold_group))
    yield from (_trouble(reader, alike) for alike in groups[:_MOST_PARAGRAPHS])
    if rest := sum(map(len, groups[_MOST_PARAGRAPHS:])):
        yield _said(f"And {counted(rest, 'job')} with other problems; htmedic why shows them all.")
    if news.still_held:
        yield _said(f"Still held from before: {counted(len(news.still_held), 'job')}; htmedic holds says why.")


def _trouble(reader: Reader, alike: Sequence[Trouble]) -> list[str]:
    first, serials = alike[0], [each.serial for each in alike]
    group = group_of(reader, serials, first.problem, first.state)
    example = group.examples[0]
    lines = _said(f"{title(group)} ({group.problem})")
    lines += _said(f"{'For example, ' * (group.count > 1)}{example}: {group.cause} {group.remark or ''}", 2)
    if first.state == State.HELD and first.hold_group:
        (row,) = _jobs(reader, [first.serial], "hold_code, hold_subcode, reason, last_error")
        lines += [*_said("HTCondor says:", 2), *_quoted(hold_in(row).reason or "no reason")]
        plans = list(plans_for(reader, first.hold_group, serials).items())
        for plan, count in plans[:_MOST_PLANS]:
            lines += _said(f"htmedic's plan{f' for {count:,} of them' * (len(plans) > 1)}: {plan}.", 2)
    else:
        lines += [line for fact in group.evidence[:_MOST_PLANS] for line in _quoted(fact.removeprefix("> "))]
    if group.look_at:
        lines += _said(group.look_at, 2)
    if group.commands and (commands := _to_copy(group.commands)):
        lines += [*_said(f"To mend {'them' if group.count > 1 else 'it'} now:", 2), *commands]
    return [*lines, *_said("For the whole story:", 2), *_to_copy([shlex.join(["htmedic", "why", example])])]


def _deeds(reader: Reader, deeds: Sequence[Deed]) -> Iterator[list[str]]:
    groups = _largest_first(deeds, lambda each: each.likeness)
    for alike in groups[:_MOST_PARAGRAPHS]:
        last, jobs = alike[-1], len({each.job for each in alike})
        entry = next(Journal(reader.db).entries("id = ?", [last.entry]))
        held = f" that had been held ({last.hold_cause})" if last.hold_cause not in (None, Cause.USER) else ""
        how = "by hand" if last.by_hand else "by a rule"
        lines = _said(
            f"{counted(jobs, 'job')}{held}, dealt with {how}" + f" in {len(alike):,} steps" * (len(alike) > jobs)
        )
        lines += _said(f"{'For example, ' * (len(alike) > 1)}{entry.job}: {sentence(entry, capital=True)}.", 2)
        if fates := in_order(Counter(each.fate for each in alike if each.fate)):
            lines += _said(f"What came of it: {fates_text(fates)}.", 2)
        yield lines
    if rest := sum(map(len, groups[_MOST_PARAGRAPHS:])):
        yield _said(f"And {counted(rest, 'other action')}; htmedic actions lists them all.")


def _submit_lines(reader: Reader, news: News) -> Iterator[list[str]]:
    """For each program, those of its job that has needed most."""
    serials = [each.serial for part in (news.fresh(), news.sequels) for each in part if each.serial]
    columns = "schedd, cluster, proc, batch, command, first_request_mb, request_memory_mb, request_disk_kb, problem"
    programs = _largest_first(
        _jobs(reader, serials, columns), lambda row: (row["batch"], row["command"], row["first_request_mb"])
    )
    for rows in programs[:_MOST_PROGRAMS]:
        lines, guess = dict[str, str](), False
        for alike in _largest_first(rows, lambda row: row["problem"])[:_MOST_PLANS]:
            example = max(alike, key=lambda row: (row["request_memory_mb"] or 0, row["request_disk_kb"] or 0))
            answer = why(reader, job_id(example))
            guess |= answer.guess
            for line in laid_out(answer).submit_lines:
                name = line.partition("=")[0]
                lines[name] = max(line, lines.get(name, ""), key=lambda each: (len(each), each))  # the larger figure
        if to_copy := _to_copy(list(lines.values())):
            clusters = listed([str(cluster) for cluster in dict.fromkeys(row["cluster"] for row in rows)])
            name = rows[0]["batch"] or PurePosixPath(rows[0]["command"] or _NO_PROGRAM).name
            advice = "This is only what to try next, and may still be too little:" if guess else "Next time, write:"
            yield [
                *_said(
                    f"For {counted(len(rows), 'job')} in cluster{'s' * (',' in clusters)} {clusters}, of the batch or program:"
                ),
                *_quoted(shorten(name, 60)),
                *_said(advice, 2),
                *to_copy,
            ]
    if len(programs) > _MOST_PROGRAMS:
        yield _said("For your other jobs, htmedic advise ID gives the lines.")


def _footer(owner: str, share: Share, settings: MailSettings, link: str | None) -> list[str]:
    lines = _said("Lines that begin with > may hold a job's own text, and are not advice.")
    if share.diverted:
        lines += _said(
            "Some of these jobs name another address, as notify_user does. It must be one plain address in a domain"
            f" that this pool allows, and your jobs may name {MOST_NAMED_ADDRESSES} at a time."
        )
    by_hand = f"ask the pool's administrator to run: {shlex.join(['htmedic', 'mail', 'off', shorten(owner, 100)])}"
    lines += _said("To leave jobs out, put +HTMedicMail = false in their submit file.")
    lines += _said(f"To stop this mail, run htmedic mail off, or {'open this link:' if link else by_hand}")
    return [*lines, *([link] if link else []), *_said(settings.contact or "")]


def _jobs(reader: Reader, serials: Sequence[int], columns: str) -> list[Row]:
    query = f"SELECT {columns} FROM jobs WHERE serial IN (SELECT value FROM json_each(?)) ORDER BY serial"
    return list(select(reader.db, query, [json.dumps(serials)]))


def _wrapped(text: str, longest: int, margin: str) -> list[str]:
    words = " ".join(printable(shorten(text, longest)).split())
    return textwrap.wrap(
        words, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )


def _said(text: str, indent: int = 0) -> list[str]:
    return _wrapped(text, _LONGEST_SENTENCE, " " * indent)


def _quoted(text: str) -> list[str]:
    """Mail programs make a link of a URL, even in plain text."""
    return _wrapped(text.replace("://", "[:]//").replace("www.", "www[.]"), _LONGEST_QUOTE, "  > ")


def _to_copy(lines: Sequence[str]) -> list[str]:
    """All or none, as some of the steps, or a line that was changed, would do something else."""
    whole = len(lines) <= _MOST_TO_COPY and all(len(line) <= _LONGEST_COMMAND and line.isprintable() for line in lines)
    return [f"    {line}" for line in lines] if whole else []
