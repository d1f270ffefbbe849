"""Says why a selection matches no job. With an owner's token it tells of that owner's jobs alone."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from htmedic.control.schedd_driver import ScheddDriver
from htmedic.operations.selecting import constraint_for, is_selected
from htmedic.operations.whole_clusters import NAMES
from htmedic.policy.by_hand import Wish
from htmedic.policy.engine import Engine
from htmedic.pool.ads import JobAd
from htmedic.pool.jobs import FINISHED, State
from htmedic.schedd import reading
from htmedic.schedd.queue import ScheddError
from htmedic.views.owners import distinct
from htmedic.views.reading import Reader
from htmedic.views.selection import Selection, is_pattern, name_matches
from htmedic_protocol.text import counted, listed, printable, shorten

_MOST_BATCHES = 5000
_REACH_OF_A_FILTER = (
    "Beside held jobs, a filter finds only those that a person removed through htmedic in the last day, that have not"
    " returned, and whose batch has had no newer submission. For any other job that has left the queue, give its id, or"
    " --state failed, removed or completed."
)


class NoMatch:
    def __init__(self, engine: Engine, drivers: Mapping[str, ScheddDriver], reader: Reader, wish: Wish) -> None:
        self._engine, self._drivers, self._reader, self._wish = engine, drivers, reader, wish

    async def explain(self, selection: Selection) -> str:
        told = await self._why_none(selection)
        if self._wish.action == "resubmit" and not (selection.ids or selection.state):
            return f"{told} {_REACH_OF_A_FILTER}"
        return told

    async def _why_none(self, selection: Selection) -> str:
        if not any(name_matches(name, selection.schedd) for name in self._drivers):
            return f"No schedd matches {_said(selection, ['schedd'])}; the pool has {listed([*self._drivers], 8)}."
        names = _only(selection, NAMES)
        if names.given().keys() - {"schedd"}:  # or it would be every job of the queue
            with suppress(ScheddError):
                if jobs := await self._queued(names):
                    return self._why_none_of(jobs, names, selection)
                if told := await self._unknown_name(names) or self._left_the_queue(names):
                    return told
        return self._none_matches(selection)

    def _none_matches(self, selection: Selection) -> str:
        if self._wish.action == "resubmit":
            return f"No job that can be resubmitted matches {_said(selection)}."
        return f"No {'held ' * (self._wish.action == 'release')}job in the queue matches {_said(selection)}."

    def _asked(self, selection: Selection) -> list[ScheddDriver]:
        return [driver for name, driver in self._drivers.items() if name_matches(name, selection.schedd)]

    async def _queued(self, names: Selection) -> list[tuple[str, JobAd]]:
        jobs = []
        for driver in self._asked(names):
            ads, _ = await driver.caller.call(reading.snapshot, constraint_for(names, driver.name))
            jobs += [(driver.name, ad) for ad in ads if is_selected(self._engine, names, driver.name, ad)]
        return jobs

    def _why_none_of(self, jobs: Sequence[tuple[str, JobAd]], names: Selection, selection: Selection) -> str:
        """Names the first filter that leaves none."""
        only_held = self._wish.action in ("release", "resubmit") and not selection.ids
        states = selection.state or ((State.HELD,) if only_held else ())
        some = f"{counted(len(jobs), 'job')} in the queue {'matches' if len(jobs) == 1 else 'match'} {_said(names)}"
        if states and not any(ad.state in states for _, ad in jobs):
            return f"{some}, but none is {' or '.join(states)}: {_tally(Counter(ad.state for _, ad in jobs))}."
        others = [key for key in selection.given() if key not in NAMES]
        for key in others:
            if not any(is_selected(self._engine, _only(selection, [key]), *job) for job in jobs):
                return f"{some}, but none of them matches {_said(selection, [key])}."
        if not others:
            return f"{some}, but none is held: {_tally(Counter(ad.state for _, ad in jobs))}."
        held = "that is held " * (only_held and not selection.state)
        return f"{some}, but none {held}matches {_said(selection, others)}."

    def _left_the_queue(self, names: Selection) -> str | None:
        if names.ids or self._wish.action == "resubmit":
            return None
        where, parameters = names.but(state=sorted(FINISHED)).sql()
        rows = self._reader.db.execute(f"SELECT state, count(*) FROM jobs WHERE {where} GROUP BY state", parameters)
        if states := Counter[str](dict(rows.fetchall())):
            return f"The jobs that match {_said(names)} have left the queue: {_tally(states)}."
        return None

    async def _unknown_name(self, names: Selection) -> str | None:
        owners, batches = await self._names_in_use(names)
        for key, known in (("owner", owners), ("batch", batches)):
            typed = getattr(names, key)
            if typed is None or (key == "owner" and self._wish.as_owner) or (names.ids and not known):
                continue
            bare = typed.partition("@")[0] if key == "owner" else typed
            if not any(name_matches(name, typed) or name == bare for name in known):
                whose = f" of {printable(names.owner)}" if key == "batch" and names.owner else ""
                return f"No job{whose} matches {_said(names, [key])}{_near(typed, known)}"
        return None

    async def _names_in_use(self, names: Selection) -> tuple[Collection[str], Collection[str]]:
        """Owners, and the batches of the selected owner. A controller has them in its store; a command has to ask."""
        if names.owner is None and names.batch is None:
            return (), ()
        if self._wish.as_owner:  # a queue's list of names does not tell them from a namesake
            return (), self._stored_batches(names) if names.batch else ()
        if all(self._engine.is_in_sync(driver.name) for driver in self._asked(names)):
            return distinct(self._reader, "owner"), self._stored_batches(names) if names.batch else ()
        pairs: set[tuple[str | None, str | None]] = set()
        for driver in self._asked(names):
            pairs |= await driver.caller.call(reading.names_in_use, "ProcId >= 0")
        bare = names.owner and names.owner.partition("@")[0]
        batches = {batch for owner, batch in pairs if batch and name_matches(owner, bare)}
        return {owner for owner, _ in pairs if owner}, batches

    def _stored_batches(self, names: Selection) -> list[str]:
        if names.owner is None:
            return distinct(self._reader, "batch")
        where, parameters = _only(names, ["owner"]).sql()
        query = f"SELECT DISTINCT +batch FROM jobs WHERE {where} AND +batch IS NOT NULL LIMIT {_MOST_BATCHES}"
        return [batch for (batch,) in self._reader.db.execute(query, parameters)]


def _only(selection: Selection, keys: Collection[str]) -> Selection:
    return Selection.model_validate({key: value for key, value in selection.given().items() if key in keys})


def _said(selection: Selection, keys: Collection[str] | None = None) -> str:
    """The filters, as in `owner "alice" and state held`."""
    told = []
    for key, value in (selection if keys is None else _only(selection, keys)).given().items():
        shown = listed(value) if isinstance(value, list) else f'"{value}"' if isinstance(value, str) else str(value)
        told.append(f"{'id' if key == 'ids' else key} {shorten(printable(shown), 200)}")
    return " and ".join(told)


def _tally(states: Counter[str] | Counter[State]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in states.most_common())


def _near(typed: str, known: Collection[str]) -> str:
    """The end of a sentence."""
    spelt = {name.casefold(): name for name in list(known)[:_MOST_BATCHES]}
    close = [] if is_pattern(typed) else difflib.get_close_matches(typed.strip().casefold(), spelt, n=2)
    names = " or ".join(f'"{printable(spelt[name])}"' for name in close)
    return f"; did you mean {names}?" if names else "."
