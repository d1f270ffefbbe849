"""Keeps what went wrong apart from what a reason goes on to say: "ask for more cores", "jobs may have up to 256 GB"."""

import re

from htmedic.diagnosis.reasons.text import any_of

_SENTENCE_END = re.compile(r"(?<=[.;!]) | - |, (?=please|consider|try|see|check|it will|will|resubmit|increase|raise)")
_ADVICE = re.compile(
    r"(you (can|may|should|need|must) )|(please|consider|try|see|check|contact|use|ask|raise|increase|resubmit|submit|edit"
    r"|reduce|split|set|to \w+|if|for (help|more)|request (more|a)|(it |job |the job )?will)\b"
)
_CLAUSE_START = re.compile(r"(?=, |[()]| (?:if|unless|please|so|but|and|while|whereas) )")
_OF_WHAT_COULD_BE = any_of(
    r"(may|can|could)\b(?! not)|(should|must|needs?|needing|if|unless|please|try|consider|contact|e\.g)\b",
    r"up to|at (most|least)|resubmit|increas|rais(e|ing)|recommend|suggest|next time|requires?\b",
    r"(for|anything|any \w+|[(:]) ?(more than|over|above|beyond) [\d.,]+ ?[kmgt]",
    r"^\W*(more than|over|above|beyond) [\d.,]+ ?[kmgt]\w* (is|goes|belongs)",
    r"^\W*(\w+ ){0,2}(jobs|nodes|machines|slots|users|requests (of|over|above|for))\b",
)
_COMPLAINS = any_of(
    r"exceed|(over|above|beyond|past|than|hit|after|used|using|ran|running|lasted)\b|reached|consumed|violat",
    r"usage|peak|(complete|finish)\w* (with)?in",
)
_LABELS = frozenset(
    """a actual against allocated allocation allowed and asked but bytes cgroup current d day days disk elapsed for g gb gib
    gigabytes h had held hour hours hrs is it its job k kb kib kilobytes killed last limit m mb measured megabytes mem memory
    mib min mins minutes of only provisioned quota ram request requested reserved resident rss run runtime s seconds slot
    tb the time vs wall walltime was you your""".split()
)
_WORD = re.compile(r"[a-z]+")


def said_and_advised(words: str) -> tuple[str, str]:
    first, *rest = _SENTENCE_END.split(words)
    said = [first, *(each for each in rest if not _ADVICE.match(each))]
    return " ".join(said), " ".join(filter(_ADVICE.match, rest))


def about_this_job(words: str) -> str:
    """The clauses that complain, or only label a figure. A raise starts from their figures, so one in doubt is left out."""
    kept = []
    for place, sentence in enumerate(_SENTENCE_END.split(words)):
        if place and _ADVICE.match(sentence):
            continue
        for clause in _CLAUSE_START.split(sentence):
            if _OF_WHAT_COULD_BE.search(clause):
                break
            is_relevant = _COMPLAINS.search(clause) or ">" in clause or _LABELS.issuperset(_WORD.findall(clause))
            kept.append(clause if is_relevant else re.sub(r"\d", "", clause))
        kept.append(" ")
    return "".join(kept).strip()
