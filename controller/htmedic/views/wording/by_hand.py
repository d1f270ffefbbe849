"""What an action by hand will do, what cannot be taken back, and what came of it, as whole sentences."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from htmedic.policy.decisions import OF_FACTORIES, UNSETTLED, Change, Kind, Outcome
from htmedic.policy.orders import Order
from htmedic.pool.ads import JobAd
from htmedic.pool.holds import HELD_BY_RULE, PEOPLES_CODES
from htmedic.pool.jobs import ON_A_NODE, State
from htmedic.views.answers.acting import SkippedJob
from htmedic.views.wording.findings import UNCLONEABLE
from htmedic.views.wording.requests import amount, command
from htmedic_protocol.text import counted, listed

_MOST_TOLD = 5
_ITS_COPY = re.compile(r"(?<=already), as \S+$")
_DONE = {
    Kind.RAISE_AND_RELEASE: "released",
    Kind.RELEASE: "released",
    Kind.RAISE: "edited",
    Kind.LOWER: "edited",
    Kind.SIZE_FACTORY: "used to size the jobs that are still to be made",
    Kind.AVOID: "steered away from bad nodes",
    Kind.RESUBMIT: "resubmitted",
    Kind.REMOVE: "removed",
    Kind.HOLD: "held",
    Kind.VACATE: "vacated",
    Kind.UNDO: "put back",
}
# What a factory will do, and what it does now.
_FACTORY = {
    Kind.HOLD_FACTORY: ("will be held until the cluster is released", "is held"),
    Kind.RELEASE_FACTORY: ("will be released, and go on making jobs", "makes jobs again"),
    Kind.REMOVE_FACTORY: ("will be removed", "was removed"),
}


def unmade_jobs(order: Order) -> int | None:
    """Of an order for a factory."""
    jobs = order.decision.reason[-1].figures.get("jobs")
    return jobs if isinstance(jobs, int) else None


def ends_a_persons_hold(order: Order) -> bool:
    ad, frees = order.job.ad, order.decision.kind in (Kind.RELEASE, Kind.RAISE_AND_RELEASE, Kind.RESUBMIT)
    return frees and ad.hold_code in PEOPLES_CODES and ad.hold_subcode != HELD_BY_RULE


def what_will_happen(orders: Sequence[Order]) -> list[str]:
    sentences = [f"{counted(len(own), 'job')} will be {done}{_requests(own)}." for done, own in _by_effect(orders)]
    if taken := sum(each.decision.kind is Kind.HOLD and each.job.ad.state is State.HELD for each in orders):
        sentences.append(f"{_jobs_are(taken)} held already, and will now stay so until a person says otherwise.")
    if freed := sum(map(ends_a_persons_hold, orders)):
        sentences.append(f"{_jobs_are(freed)} on hold by a person's choice, and will now be free to run.")
    for kind, own in _factories(orders):
        sentences.append(f"{_factory_of(own)}, with {_unmade(own)}, {_FACTORY[kind][0]}.")
    return sentences


def what_cannot_be_taken_back(orders: Sequence[Order]) -> list[str]:
    removed = [each.job for each in orders if each.decision.kind is Kind.REMOVE]
    sentences = []
    for kind, count in Counter(job.uncloneable for job in removed if job.uncloneable).items():
        fails = "; removing a node fails it in its DAG" if kind == "dag_node" else ""
        sentences.append(
            f"{counted(count, 'job')} cannot come back once removed, as {_each(count)} is {UNCLONEABLE[kind]}{fails}."
        )
    if factories := dict(_factories(orders)).get(Kind.REMOVE_FACTORY):
        sentences.append(f"{_factory_of(factories)} cannot come back, so {_unmade(factories)} will never run.")
    stopping = (Kind.REMOVE, Kind.HOLD, Kind.VACATE)
    if running := sum(each.decision.kind in stopping and each.job.ad.state in ON_A_NODE for each in orders):
        sentences.append(f"{_jobs_are(running)} running, and will lose any work that no checkpoint has saved.")
    if copied := sum(each.decision.kind is Kind.RESUBMIT for each in orders):
        sentences.append(f"{counted(copied, 'job')} will get a new id, and cannot have the old one back.")
    return sentences


def what_is_left(left: Iterable[SkippedJob]) -> list[str]:
    alike = Counter((job.state == "factory", _ITS_COPY.sub("", job.why)) for job in left)
    sentences = []
    for (is_factory, why), count in alike.most_common():
        these = f"The factory of {counted(count, 'cluster')} is" if is_factory else _jobs_are(count)
        sentences.append(f"{these} left out{':' if count == 1 else ', each because'} {why}.")
    return _told(sentences)


def what_becomes_of_dags(action: str, dags: int, nodes: Sequence[JobAd]) -> str:
    """`nodes` are those in the queue that the action does not name."""
    running = sum(node.state in ON_A_NODE for node in nodes)
    queued = f"{counted(len(nodes), 'other job')} of {'it' if dags == 1 else 'them'} in the queue ({running:,} running)"
    if action == "hold":
        how = "hold --constraint 'DAGManJobId == ID', with the DAG's id, holds those"
        going_on = f", but {queued} will go on; {how}" * bool(nodes)
        return f"{counted(dags, 'DAG')} will submit no more nodes{going_on}."
    removed = f" HTCondor also removes {queued}, and those of any sub-DAG." * bool(nodes)
    return (
        f"This ends {counted(dags, 'DAG')}, whose nodes cannot come back, and whose later nodes will not run.{removed}"
        " Submitted again, a DAG goes on from its rescue file."
    )


def what_factories_go_on_with(action: str, orders: Sequence[Order]) -> list[str]:
    """For the clusters that some of these jobs come from, and whose later jobs the action does not reach."""
    stopped = {_cluster(each) for each in orders if each.decision.kind in OF_FACTORIES}
    open_ended = [each for each in orders if each.job.ad.from_factory and each.decision.kind not in OF_FACTORIES]
    if edited := sorted({_cluster(each) for each in open_ended if each.decision.change}):
        later = f"The jobs that are not yet made in {_clusters(edited)} keep their request"
        return [f"{later}; condor_qedit on the bare cluster changes it."]
    going_on = sorted({_cluster(each) for each in open_ended} - stopped)
    if going_on and action in ("hold", "remove"):
        return [f"More jobs are still to be made in {_clusters(going_on)}; {action} the whole cluster to stop that."]
    return []


def what_happened(orders: Sequence[Order]) -> list[str]:
    done = [each for each in orders if each.result and each.result.outcome is Outcome.DONE]
    sentences = [
        f"{counted(len(own), 'job')} {'was' if len(own) == 1 else 'were'} {effect}{_requests(own)}."
        for effect, own in _by_effect(done)
    ]
    sentences += [f"{_factory_of(own)}, with {_unmade(own)}, {_FACTORY[kind][1]}." for kind, own in _factories(done)]
    waiting, left = defaultdict(list), defaultdict(list)
    for order in orders:
        if order.result and order.result.outcome in UNSETTLED:
            waiting[order.schedd].append(order)
        elif order.result and order.result.outcome is not Outcome.DONE:
            left[order.result.detail or order.result.outcome.value].append(order)
    sentences += [
        f"{schedd} has not confirmed it for {_these(own)}. htmedic will finish that later, when the schedd answers, "
        "so do not repeat it; the journal of actions will have the outcome."
        for schedd, own in waiting.items()
    ]
    return sentences + _told([f"Nothing was done to {_these(own)}: {why}." for why, own in left.items()])


def _by_effect(orders: Sequence[Order]) -> Iterable[tuple[str, list[Order]]]:
    """Those for jobs, apart by what is done and by the request that changes."""
    groups: dict[tuple[str, str | None], list[Order]] = defaultdict(list)
    for order in orders:
        if (kind := order.decision.kind) not in OF_FACTORIES:
            change = order.decision.change
            effect = "brought back" if order.undoes and kind is Kind.RESUBMIT else _DONE[kind]
            groups[effect, change.attribute if change else None].append(order)
    return [(effect, own) for (effect, _), own in groups.items()]


def _requests(orders: Sequence[Order]) -> str:
    changes: list[Change] = [each.decision.change for each in orders if each.decision.change]
    if not changes:
        return ""
    attribute = changes[0].attribute
    before, after = [each.before for each in changes if each.before is not None], [each.after for each in changes]
    instead = f" instead of {_span(attribute, before)}" if before and before != after else ""
    return f", with a {command(attribute)} of {_span(attribute, after)}{instead}"


def _span(attribute: str, values: Sequence[int]) -> str:
    return " to ".join(dict.fromkeys(amount(attribute, value) for value in (min(values), max(values))))


def _factories(orders: Sequence[Order]) -> list[tuple[Kind, list[Order]]]:
    groups = ((kind, [each for each in orders if each.decision.kind is kind]) for kind in _FACTORY)
    return [(kind, own) for kind, own in groups if own]


def _cluster(order: Order) -> str:
    return f"{order.schedd}#{order.job.ad.cluster}"


def _clusters(ids: Sequence[str]) -> str:
    return f"{'cluster' if len(ids) == 1 else 'each of the clusters'} {listed(ids)}"


def _factory_of(orders: Sequence[Order]) -> str:
    return f"The factory of {_clusters(list(map(_cluster, orders)))}"


def _unmade(orders: Sequence[Order]) -> str:
    counts = list(map(unmade_jobs, orders))
    known = sum(filter(None, counts))
    if None not in counts:
        return f"{counted(known, 'job')} not yet made"
    return f"more than {counted(known, 'job')} not yet made" if known else "the jobs not yet made"


def _these(orders: Sequence[Order]) -> str:
    factories = sum(each.decision.kind in OF_FACTORIES for each in orders)
    jobs = [counted(len(orders) - factories, "job")] if len(orders) > factories else []
    return " and ".join([*jobs, *[f"the factory of {counted(factories, 'cluster')}"] * bool(factories)])


def _jobs_are(count: int) -> str:
    return f"{counted(count, 'job')} {'is' if count == 1 else 'are'}"


def _each(count: int) -> str:
    return "it" if count == 1 else "each"


def _told(sentences: Sequence[str]) -> list[str]:
    more = len(sentences) - _MOST_TOLD
    return [*sentences[:_MOST_TOLD], *[f"The list of jobs has {counted(more, 'more reason')}."] * (more > 0)]
