"""What a policy complains of: a resource with a comparison, or something else."""

import re
from enum import StrEnum
from typing import NamedTuple

from htmedic.diagnosis.reasons.advice import said_and_advised
from htmedic.diagnosis.reasons.figures import DURATION, figures_in
from htmedic.diagnosis.reasons.text import any_of
from htmedic.pool.holds import Cause


class Matter(StrEnum):
    """What a reason can be about, other than a job's use of too much memory, disk or time."""

    UNDERUSE = "underuse"
    NODE = "node"  # which itself ran short
    CPUS = "cpus"
    STARTS = "starts"
    WAITING = "waiting"
    CREDENTIAL = "credential"
    OTHER = "other"


class Complaint(NamedTuple):
    resources: frozenset[Cause]  # that it names
    matter: Matter | None
    of_excess: bool  # it says that something was too much
    is_vague: bool  # it says no more than that a policy or a limit was broken
    advised: frozenset[Cause]  # those of which it says to ask for more


_RESOURCES = {
    Cause.MEMORY: any_of(r"(v|max)?mem(ory)?(usage|limit)?\b", r"(ram|rss|pss|oom)\b", "oomkill", "resident set", "image size"),
    Cause.DISK: any_of(
        r"dis[kc](space|usage)?\b|scratch\b|sandbox (size|usage)",
        "[kmg]i?b of (space|storage)|local storage|execute dir",
    ),
    Cause.RUNTIME: any_of(
        r"(max)?(wall|(?<!container )run(ning)?|execut\w+|elapsed|life)[ -]?(clock[ -]?)?time",
        r"wall[ -]?clock|wall\W*$|time ?(limit|allocation|allowance)|duration|out of time|too (much time|long)|job flavou?r",
        r"(max\w*|allowed|allotted|allocated|requested|reserved) time\b|(^|(job|to) )(has )?(timed? ?out|time exceeded)",
        rf"(ran|runs?|running|lasted)\b[a-z ]{{0,20}}?(longer|past|beyond|(over|than|>) ?{DURATION}|for {DURATION})",
        rf"(complete|finish)\w* (with)?in {DURATION}|(job|it|to) (has )?exceed\w* (the )?(\w+ of )?{DURATION}",
        rf"{DURATION} ((\w+ )?limit|of running)",
    ),
}  # fmt: skip
_EXCESS = any_of(
    r"exceed|excess|over(\b|r[au]n|use)|above|beyond|past\b|(more|longer|greater|larger|higher|bigger)\b|too \w+|high\b",
    r"limit|max|cap\b|used (up|all)|outgr[eo]w|quota|violat|reached|out[ -]of|oom",
    r"insufficient|not enough|exhaust|expired|timed? ?out|killed: \w+\W*$",
    rf"(complete|finish)\w* (with)?in|(after|ran for|running for) {DURATION}|>",
    r"(due to|because of|for) (its |the )?(memory|ram|disk|scratch|(wall|run) ?time)( space)?( usage| use\b| consumption|\W*$)",
)
_ASKED = r"(request(ed)? (memory|disk|\w* ?time)|(memory|disk|time) request(ed)?)"
_MATTERS = {
    Matter.UNDERUSE: any_of(
        r"wast(e|ing)|(less|lower|fewer)( \w+)? than|under-? ?(us|util)|too (little|low)|over-? ?(request|provision|estimat)",
        r"than (it )?(uses|used|needs|needed)|(low|poor) (memory|disk)? ?(usage|utili|efficien)|inefficien|unused",
        r"(only|just) (used|uses)|(used|uses|using) only|(usage|use) (is |was )?(below|under)|request(s|ed|ing) too much",
    ),
    Matter.NODE: any_of(
        r"(node|machine|host|worker|system) ((is|was|has|ran|run\w*) )*(out of|low on|short of) (\w+ )?(mem|disk|space)",
        r"(node|machine|host|worker)('s)? (memory|disk) (is |was )?(pressure|full|low)",
        r"(^|(?<=[:.~] ))(the )?(node|machine|host|worker)('s)? (memory|disk) (usage |use )?(is |was )?"
        r"(exceeded|exhausted|too high)",
    ),
    Matter.CPUS: any_of(r"(cpus?|cores?|gpus?|threads?|vram|cuda)\b", "cpu ?time", "load av"),
    Matter.STARTS: any_of(
        r"(re)?starts\b|restart(ed|ing)|(run|start|restart|retry) count|shadow exceptions|(second|another) (start|run)",
        r"(\d+|many) (times|attempts|tries|restarts)",
    ),
    Matter.WAITING: any_of(
        r"(idle|queued|pending|suspended|waiting|unmatched)\b|queue (time|for|too|longer)",
        r"(held|hold) (time|state|status|too|since|longer|duration)",
        rf"(held|hold) (for )?(more than |over |longer than |> ?)?{DURATION}|(held|hold) for (too long|more than|longer)",
        r"not (start|match)|never (start|match)|too long to (be )?(start|deploy|schedul|match)",
    ),
    Matter.CREDENTIAL: any_of(
        r"(proxy|token|credential|certificate|ticket)s?\b[\w ~]{0,30}(expir|not available|missing|invalid|not found)",
        r"(expired|missing|invalid|no valid|error reading|failed to (get|read))[\w /]{0,20}(proxy|token|credential|certificate)",
    ),
    Matter.OTHER: any_of(
        r"stuck|stall|hung\b|no progress|inactiv|disconnect|lease\b|routes?\b|transfer|inodes?\b|processes|number of",
        r"home\b|network|i/o|bandwidth|licen[sc]e|maintenance|drain|shut(ting)? ?down|account|(proxy|token) life",
        r"hardware|ecc\b|corrupt|faulty|(memory|dis[kc]|scratch) (has )?(fail|fault|errors)|(?<!of )dis[kc] error",
        r"quota exceeded (in|on) ~",
        r"must (specify|set|request)|not (specif|set\b|defined)|undefined (?!reason)|missing|invalid",
        rf"{_ASKED}( \S+){{0,4}}? (exceeds|exceeded (the|max)|too |is (too|greater|larger|more|above|over))",
        r"(job|you) (requests|requested|asks for|asked for) more",
    ),
}  # fmt: skip
_MORE = any_of("raise|increas|more|higher|larger|longer")
_ASIDES = re.compile(
    r"(per|/) ?(core|cpu)\b|in status \d|will be \w+|restart\w* with|all restarts|(for|on|in)( an?| the)? gpu \w+"
    r"|\d+[ -](core|cpu) (slot|job|node)"
)
_ANY_WORD = re.compile(r"[a-z]{2,}")
_EMPTY_WORDS = frozenset(
    """a allocated allocation allowed an and been by cluster due exceeded exceeding exceeds error for from gone has held
    hold in is it its job killed limit limits local max maximum much of on one out over periodic placed policy pool put
    reason remove removed request requested requests resource resources site slot startd system than the this to too
    undefined unknown unspecified usage use used violated violation was what your more null excessive kb mb gb""".split()
)


def complaint_in(words: str) -> Complaint:
    said, advice = said_and_advised(_ASIDES.sub("", words))
    named = resources_in(said)
    return Complaint(
        named,
        next((matter for matter, pattern in _MATTERS.items() if pattern.search(said)), None),
        of_excess=bool(_EXCESS.search(said)) or any(_is_over(said, cause) or _is_only(said, cause) for cause in named),
        is_vague=_is_empty(said),
        advised=resources_in(advice) if _MORE.search(advice) else frozenset(),
    )


def _is_over(words: str, cause: Cause) -> bool:
    used, limit = figures_in(words, cause)
    return used is not None and limit is not None and used >= limit


def _is_only(words: str, cause: Cause) -> bool:
    """As in a reason that is just "walltime"."""
    return _is_empty(_RESOURCES[cause].sub("", words))


def _is_empty(words: str) -> bool:
    return _EMPTY_WORDS.issuperset(_ANY_WORD.findall(words))


def resources_in(words: str) -> frozenset[Cause]:
    return frozenset(cause for cause, pattern in _RESOURCES.items() if pattern.search(words))
