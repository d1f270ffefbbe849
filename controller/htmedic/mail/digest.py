"""A digest's words, which are those of `why`, `holds` and `actions`. Each part has a most, so the whole has one.

A job's text cannot begin a line, except behind `>`, and no URL of its is left whole. Only commands and submit lines are
indented by four.
"""

import json
import re
import shlex
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

from htmedic.diagnosis.problems import LASTING
from htmedic.mail.news import Deed, News, TroubledJob
from htmedic.mail.routing import MOST_NAMED_ADDRESSES, Share
from htmedic.mail.settings import MailSettings
from htmedic.pool.fates import Fate
from htmedic.pool.holds import Cause
from htmedic.pool.jobs import State
from htmedic.store.database import Row, select
from htmedic.store.journal import Journal
from htmedic.views.advice import advise
from htmedic.views.answers.mail import Digest
from htmedic.views.answers.problems import ProblemGroup
from htmedic.views.holds import hold_in, plans_for
from htmedic.views.job_ids import job_id
from htmedic.views.jobs import find_job
from htmedic.views.problems import group_of, group_state
from htmedic.views.reading import Reader
from htmedic.views.repairs import in_order
from htmedic.views.why import why
from htmedic.views.wording.advice import request_line
from htmedic.views.wording.commands import MORE_TO_COME
from htmedic.views.wording.entries import sentence
from htmedic.views.wording.problems import title
from htmedic.views.wording.repairs import fates_text
from htmedic.views.wording.why import laid_out
from htmedic_protocol.text import counted, listed, printable, shorten

_Item = TypeVar("_Item")

_WIDTH = 76
_MOST_PARAGRAPHS, _MOST_PROGRAMS, _MOST_PLANS, _MOST_TO_COPY = 8, 6, 3, 6
_LONGEST_SENTENCE, _LONGEST_QUOTE, _LONGEST_COMMAND = 600, 400, 500
_SLOT = re.compile(r"slot[\d_]+@\S+")
_MENDS_THOSE_TOO = "this mends those too: "
_NO_PROGRAM = "no name"
_GOING_WELL = (Fate.COMPLETED, Fate.RUNNING, Fate.WAITING)
_MAKES_A_LINK = re.compile(r":(?=//)|(?<=\bmailto):|(?<=www)\.", re.IGNORECASE)  # in a mail program, even in plain text
_FOR_ADVICE = """
    schedd, cluster, proc, batch, command, first_request_mb, request_memory_mb, request_disk_kb, problem, hold_group,
    waiting, (SELECT known_kib FROM runs WHERE (runs.node, runs.key) = (jobs.node, jobs.run)) AS known_kib
"""


def digest(reader: Reader, owner: str, share: Share, settings: MailSettings, link: str | None, now: float) -> Digest:
    """`reader` is limited to the owner. `link` turns off the mail of the share's addressee."""
    news, as_of = share.news, time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(now))
    parts = [
        _said(f"This is htmedic, with news of the HTCondor jobs of {shorten(owner, 100)}.")
        + _said(f"It is as of {as_of}; htmedic why says how they stand now."),
        *_section("What happened, and what is left for you", _troubles(reader, news)),
        *_section("What was done", _deeds(reader, news.deeds)),
        *_section("What came of earlier repairs", _deeds(reader, news.sequels)),
        *_section("Submit lines to change", _submit_lines(reader, news)),
        ["-- ", *_footer(share.addressee(owner), share, settings, link)],
    ]
    return Digest(to=share.address, subject=_subject(news), body="\n\n".join(map("\n".join, parts)) + "\n")


def _subject(news: News) -> str:
    states = Counter(group_state(each.state) or "in trouble" for each in (*news.troubles, *news.own_exits))
    told = [f"{counted(count, 'job')} {state}" for state, count in states.most_common()]
    troubled = {each.serial for each in news.troubles}
    others = (each for each in _last_of_each_job(news.deeds) if each.serial not in troubled)
    verbs = Counter("repaired" if each.fate in _GOING_WELL else "changed" for each in others)
    told += [f"{counted(count, 'job')} {verb}" for verb, count in verbs.most_common()]
    return f"[htmedic] {', '.join(told)}"


def _last_of_each_job(deeds: Iterable[Deed]) -> list[Deed]:
    return list({each.job: each for each in deeds}.values())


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
    groups += [news.own_exits] * bool(news.own_exits)
    yield from (_trouble(reader, alike) for alike in groups[:_MOST_PARAGRAPHS])
    if rest := sum(map(len, groups[_MOST_PARAGRAPHS:])):
        yield _said(f"And {counted(rest, 'job')} with other problems; htmedic why shows them all.")
    if news.still_held:
        yield _said(f"Still held from before: {counted(len(news.still_held), 'job')}; htmedic holds says why.")


def _trouble(reader: Reader, alike: Sequence[TroubledJob]) -> list[str]:
    first, serials = alike[0], [each.serial for each in alike]
    group = group_of(reader, serials, first.problem, first.state)
    example = group.examples[0]
    row = find_job(reader, example)
    lines = _said(f"{title(group)} ({group.problem})")
    lines += _said(f"{'For example, ' * (group.count > 1)}{example}: {group.cause} {group.remark or ''}", 2)
    advice = [fact for fact in group.evidence if fact.startswith(MORE_TO_COME)]
    if first.state == State.HELD and first.hold_group:
        lines += _hold(reader, row, first.hold_group, serials)
    else:
        found = why(reader, example).explanation
        advice = [*(fact for fact in group.evidence if found and fact in found.cautions), *advice]
        facts = [fact for fact in group.evidence if fact not in advice]
        lines += [line for fact in facts[:_MOST_PLANS] for line in _quoted(fact.removeprefix("> "))]
    for each in advice:
        words, lead, command = each.partition(_MENDS_THOSE_TOO)
        lines += [*_said(words + lead, 2), *_to_copy([command] if command else [])]
    lines += _next_step(group, row)
    if group.commands and (commands := _to_copy(group.commands)):
        lines += [*_said(f"To mend {'them' if group.count > 1 else 'it'} now:", 2), *commands]
    return [*lines, *_said("For the whole story:", 2), *_to_copy([shlex.join(["htmedic", "why", example])])]


def _hold(reader: Reader, example: Row, hold_group: str, serials: Sequence[int]) -> list[str]:
    rows = _jobs(reader, serials, "hold_code, hold_subcode, reason, last_error")
    lines = [*_said("HTCondor says:", 2), *_quoted(hold_in(example).reason or "no reason")]
    if len({_SLOT.sub("", hold_in(row).reason or "") for row in rows}) > 1:
        lines += _said("The others' reasons differ in a detail, such as a file's name; htmedic why ID gives each.", 2)
    plans = list(plans_for(reader, hold_group, serials).items())
    for plan, count in plans[:_MOST_PLANS]:
        lines += _said(f"htmedic's plan{f' for {count:,} of them' * (len(plans) > 1)}: {plan}.", 2)
    return lines


def _next_step(group: ProblemGroup, example: Row) -> list[str]:
    """A release that ends the sentence gets a line of its own, and one for the whole group follows it."""
    release = ["condor_release", "-name", example["schedd"]]
    step, of_one = group.look_at or "", shlex.join([*release, f"{example['cluster']}.{example['proc']}"])
    if not step.endswith(of_one):
        return _said(step, 2)
    lines = [*_said(step.removesuffix(of_one), 2), *_to_copy([of_one])]
    if group.count == 1:
        return lines
    if group.target:
        does, command = f"releases all {group.count:,}", [*release, *group.target]
    else:
        does = "shows the jobs that are held like it, and asks before it releases them"
        command = ["htmedic", "release", "--owner", example["owner"], "--group", example["hold_group"]]
    lead = _said(f"Once the cause is gone for every one, this {does}:", 2)
    return [*lines, *lead, *_to_copy([shlex.join(command)])]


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
        if fates := in_order(Counter(each.fate for each in _last_of_each_job(alike) if each.fate)):
            lines += _said(f"What came of it: {fates_text(fates)}.", 2)
        yield lines
    if rest := sum(map(len, groups[_MOST_PARAGRAPHS:])):
        yield _said(f"And {counted(rest, 'other action')}; htmedic actions lists them all.")


def _submit_lines(reader: Reader, news: News) -> Iterator[list[str]]:
    serials = [each.serial for part in (news.fresh(), news.sequels) for each in part if each.serial]
    programs = _largest_first(_jobs(reader, serials, _FOR_ADVICE), _program_of)
    yield from filter(None, (_advice(reader, rows) for rows in programs[:_MOST_PROGRAMS]))
    if len(programs) > _MOST_PROGRAMS:
        yield _said("For your other jobs, htmedic advise ID gives the lines.")


def _program_of(row: Row) -> Hashable:
    """What gets an idle job started may be a smaller request, or other requirements, so it is for that job's like alone."""
    return row["batch"], row["command"], row["first_request_mb"], row["problem"] in LASTING and row["waiting"]


def _advice(reader: Reader, rows: Sequence[Row]) -> list[str]:
    """The lines of the jobs that have asked for most and used most. It counts only the jobs that need a change."""
    lines, guess, concerned = dict[str, str](), False, list[Row]()
    for alike in _largest_first(rows, lambda row: (row["problem"], row["hold_group"]))[:_MOST_PLANS]:
        asked_most = max(alike, key=lambda row: (row["request_memory_mb"] or 0, row["request_disk_kb"] or 0))
        used_most = max([asked_most, *alike], key=lambda row: row["known_kib"] or 0)
        answers = [why(reader, id) for id in dict.fromkeys(map(job_id, (asked_most, used_most)))]
        found = [line for answer in answers for line in laid_out(answer).submit_lines]
        if any(answer.guess and "request_memory" in (answer.submit_line or "") for answer in answers):
            # A rule's next step for one job may be shorter than the guess for a whole new submission.
            guess_mb = advise(reader, f"{asked_most['schedd']}#{asked_most['cluster']}").guess_memory_mb
            found += [request_line("memory_mb", guess_mb)] if guess_mb else []
        for line in found:
            name = line.partition("=")[0]
            lines[name] = max(line, lines.get(name, ""), key=lambda each: (len(each), each))  # the larger figure
        if found:
            concerned += alike
            guess |= any(answer.guess for answer in answers)
    if not (to_copy := _to_copy(list(lines.values()))):
        return []
    clusters = [str(cluster) for cluster in sorted({row["cluster"] for row in concerned})]
    jobs = f"{counted(len(concerned), 'job')} in cluster{'s' * (len(clusters) > 1)} {listed(clusters)}"
    name = rows[0]["batch"] or PurePosixPath(rows[0]["command"] or _NO_PROGRAM).name
    advice = "This is only what to try next, and may still be too little:" if guess else "Next time, write:"
    return [*_said(f"For {jobs}, of the batch or program:"), *_quoted(shorten(name, 60)), *_said(advice, 2), *to_copy]


def _footer(addressee: str, share: Share, settings: MailSettings, link: str | None) -> list[str]:
    lines = _said("Lines that begin with > may hold a job's own text, and are not advice.")
    if share.diverted:
        lines += _said(
            "Some of these jobs name another address, as notify_user does. It must be one plain address in a domain"
            f" that this pool allows, of someone who has not turned this mail off. Your jobs may name {MOST_NAMED_ADDRESSES}"
            " at a time."
        )
    lines += _said("To leave jobs out, put +HTMedicMail = false in their submit file.")
    yourself = "run htmedic mail off, or " * share.is_owners
    otherwise = "open this link:" if link else "ask the pool's administrator to run:"
    lines += _said(f"To stop mail to this address, {yourself}{otherwise}")
    lines += [link] if link else _to_copy([shlex.join(["htmedic", "mail", "off", addressee])])
    return [*lines, *_wrapped(settings.contact or "", _LONGEST_SENTENCE, "")]


def _jobs(reader: Reader, serials: Sequence[int], columns: str) -> list[Row]:
    query = f"SELECT {columns} FROM jobs WHERE serial IN (SELECT value FROM json_each(?)) ORDER BY serial"
    return list(select(reader.db, query, [json.dumps(serials)]))


def _wrapped(text: str, longest: int, margin: str) -> list[str]:
    words = " ".join(printable(shorten(text, longest)).split())
    return textwrap.wrap(
        words, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    )


def _said(text: str, indent: int = 0) -> list[str]:
    return _wrapped(_without_links(text), _LONGEST_SENTENCE, " " * indent)


def _quoted(text: str) -> list[str]:
    return _wrapped(_without_links(text), _LONGEST_QUOTE, "  > ")


def _without_links(text: str) -> str:
    return _MAKES_A_LINK.sub(r"[\g<0>]", printable(text))


def _to_copy(lines: Sequence[str]) -> list[str]:
    """All or none, as some of the steps, or a line that was changed, would do something else."""
    whole = len(lines) <= _MOST_TO_COPY and all(
        len(line) <= _LONGEST_COMMAND and line.isprintable() and not _MAKES_A_LINK.search(line) for line in lines
    )
    return [f"    {line}" for line in lines] if whole else []
