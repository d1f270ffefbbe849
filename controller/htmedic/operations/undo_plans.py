"""What it takes to undo one entry of an action by hand, or why its job is left as it is."""

from typing import NamedTuple

import classad2

from htmedic.policy.decisions import PERHAPS_REMOVED, UNSETTLED, Change, Kind, Outcome
from htmedic.policy.reversals import Reversal
from htmedic.pool.ads import HELD, REMOVED
from htmedic.pool.inspections import Inspection
from htmedic.pool.jobs import ACTIVE
from htmedic.schedd.ads import inspection
from htmedic.schedd.calls import mark_of
from htmedic.schedd.former_holds import former_hold, persons_hold
from htmedic.schedd.ladders import ON_EVICT, turning_off
from htmedic.schedd.queue import ClassAd
from htmedic.schedd.reading import old_syntax
from htmedic.schedd.values import integer
from htmedic.store.journal import Entry, Journal
from htmedic.views.wording import undoing as words


class UndoPlan(NamedTuple):
    job: Inspection  # as it is now or, if it was removed, as it was then
    kind: Kind
    reversal: Reversal


def plan_for(journal: Journal, entry: Entry, now: Inspection | None) -> UndoPlan | str:
    """For an entry with no `refusal`. `now` is the job as the queue has it."""
    then = journal.order_of(entry).job
    try:
        ad_then = classad2.ClassAd(then.text)
        if entry.decision.kind is Kind.REMOVE:
            return _bring_back(then, ad_then)
        if now is None or now.ad.state not in ACTIVE:
            return words.ended(now and now.ad.state)
        if now.unreadable:
            return words.UNREADABLE
        if entry.decision.kind is Kind.HOLD:
            return _end_the_hold(entry, ad_then, now)
        return _put_back(entry, then, ad_then, now)
    except UnicodeError:
        return words.UNREADABLE


def refusal(journal: Journal, entry: Entry) -> str | None:
    """What the journal alone shows to stand in the way."""
    about_it = journal.about(entry)
    if any(each.decision.outcome in UNSETTLED and each.decision.kind is not Kind.NOTIFY for each in about_it):
        return words.UNSETTLED
    if entry.undone:
        return words.undone_already(next((each.new_job for each in about_it[::-1] if each.new_job), None))
    if entry.detail == PERHAPS_REMOVED and entry.decision.kind is Kind.REMOVE_FACTORY:
        return f"{PERHAPS_REMOVED}; any jobs that its factory never made cannot come back, so submit them anew"
    if entry.detail == PERHAPS_REMOVED:
        return f"{PERHAPS_REMOVED}; if it had not finished, htmedic resubmit with its id brings it back"
    if entry.decision.outcome is not Outcome.DONE:
        return words.had_no_effect(entry)
    return None if entry.is_reversible else words.not_taken_back(entry)


def _bring_back(then: Inspection, ad_then: ClassAd) -> UndoPlan | str:
    job = None if then.unreadable else inspection(ad_then, in_queue=False)
    if job is None:
        return words.cannot_return("unreadable")
    if kind := "other_domain" if "@" in (then.ad.owner or "") else job.uncloneable:
        return words.cannot_return(kind)
    removed = job._replace(ad=job.ad._replace(status=REMOVED))
    return UndoPlan(removed, Kind.RESUBMIT, Reversal(former_hold=former_hold(ad_then)))


def _end_the_hold(entry: Entry, ad_then: ClassAd, now: Inspection) -> UndoPlan | str:
    if now.ad.status != HELD:
        return words.RELEASED_SINCE
    if not (now.ad.reason or "").startswith(mark_of(entry.token)):
        return words.HELD_SINCE
    taken_over = former_hold(ad_then)
    return UndoPlan(now, Kind.UNDO, Reversal(release=taken_over is None, former_hold=taken_over))


def _put_back(entry: Entry, then: Inspection, ad_then: ClassAd, now: Inspection) -> UndoPlan | str:
    """A hold that was not a person's comes back as one by hand, or the rules would release the job again."""
    reversal, change = Reversal(), entry.decision.change
    if entry.decision.kind in (Kind.RELEASE, Kind.RAISE_AND_RELEASE):
        if now.ad.status == HELD or now.ad.holds != then.ad.holds:
            return words.HELD_SINCE
        reversal = Reversal(hold=True, former_hold=persons_hold(ad_then))
    if change and change.before != change.after:
        if integer(classad2.ClassAd(now.text), change.attribute) != change.after:
            return words.EDITED_SINCE
        reversal = reversal._replace(request=(change.attribute, change.after), sources=_sources(ad_then, change))
    return UndoPlan(now, Kind.UNDO, reversal) if reversal != Reversal() else words.CHANGED_NOTHING


def _sources(ad_then: ClassAd, change: Change) -> tuple[tuple[str, str], ...]:
    """The request as it was written, and before it the job's own ladder, if the raise turned that off."""
    sources = {name.lower(): source for name, source in old_syntax(ad_then).items()}
    names = [ON_EVICT, change.attribute] if turning_off(ad_then, change.attribute) else [change.attribute]
    return tuple((name, sources.get(name.lower(), "undefined")) for name in names)
