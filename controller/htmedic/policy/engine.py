"""The one place where jobs are judged. Facts and a time go in, and orders come out.

The controller, the commands that work without one, dry runs and the tests all drive this object, so none of them gathers
evidence or applies a safety check of its own. It has no clock, and it writes nothing. What is too old to be in memory it
asks of the `Records` and the pool's `Archive` that it is given.

A driver's round is: `due`, ask the schedd for the `inquiry`, `take` the ads, `judge`, journal the orders, and make each
call for which `may_go_on`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from htmedic.diagnosis.evidence import gather
from htmedic.diagnosis.findings import finding
from htmedic.diagnosis.learning import Learning
from htmedic.diagnosis.problems import note_problems, note_waiting
from htmedic.diagnosis.reviews import Attention, Reviews
from htmedic.diagnosis.scanning import Scan
from htmedic.diagnosis.suspects import Suspects
from htmedic.policy import facts, readiness
from htmedic.policy.agenda import Wait
from htmedic.policy.by_hand import Wish, grant
from htmedic.policy.case import Case
from htmedic.policy.clocks import Clocks, Now
from htmedic.policy.decisions import DESTRUCTIVE, OF_FACTORIES, Decision, Kind, Outcome, Past, leave
from htmedic.policy.gate import Gate
from htmedic.policy.held_nodes import HeldNodes
from htmedic.policy.inquiry import Inquiry
from htmedic.policy.model import Action, Mode, Policy
from htmedic.policy.orders import CONTROLLER, Alert, Order
from htmedic.policy.planning import Backlog, Planner
from htmedic.policy.problem_rules import UNCONFIRMED, Confirmations, rules_naming, worth_judging
from htmedic.policy.protections import protection_from, protection_of
from htmedic.policy.records import Records
from htmedic.policy.repeats import repeats
from htmedic.policy.retrying import Retrying
from htmedic.policy.rounds import Allowance
from htmedic.policy.rules import decide
from htmedic.policy.siblings import jobs_to_resize
from htmedic.policy.steering_by_hand import Steering
from htmedic.policy.trials import Trials
from htmedic.pool.ads import HELD, WAITING, JobAd
from htmedic.pool.families import Family, Suspect
from htmedic.pool.holds import PEOPLES_CODES, Hold
from htmedic.pool.inspections import Flaw, Inspection
from htmedic.pool.jobs import Job, LocalId, State
from htmedic.pool.queue_fold import job_from
from htmedic.pool.state import Pool

_FAILED_JOBS_WITHIN_S = 3600  # a new rule does not reach back further
_FAILURES_KEPT_S = 86400


class Engine:
    """Drivers may read `policy`, `pool` and `gate`. Only `take` changes them."""

    def __init__(self, policy: Policy, pool: Pool, gate: Gate, records: Records, who: str = CONTROLLER) -> None:
        self.policy, self.pool, self.gate = policy, pool, gate
        self._records, self._who = records, who
        self._suspects, self._learning = Suspects(pool), Learning(pool, records.kind)
        self._reviews, self._scan = Reviews(pool, self._suspects, self._learning), Scan(pool, self._suspects)
        self._planner, self._clocks = Planner(gate), Clocks()
        self._in_sync = self._planner.in_sync
        self._failures: dict[tuple[str, LocalId], float] = {}  # when each job's last call failed, by the steady clock
        self._running_untold: dict[str, int] = {}
        self._held_nodes = HeldNodes(pool)
        self._retrying = Retrying(pool)
        self._trials = Trials(self._retrying)
        self._to_size: set[Family] = set()
        self._raised_dag_nodes: dict[str, set[str]] = {}
        self._confirmations: dict[str, Confirmations] = defaultdict(Confirmations)
        self._alerts: list[Alert] = []
        self._seconds, self._last_second = 0, 0.0

    def take(self, fact: facts.Fact, now: Now) -> None:
        pool = self.pool
        match fact:
            case facts.NodeHeard(node, sent, arrived, clock, missing, sweep):
                pool.take_batch(node, sent, arrived, clock, missing, now.wall)
                if sweep:
                    pool.take_sweep(pool.nodes[node], sweep, now.wall)
            case facts.EventsLogged(schedd, events):
                for event in events:
                    pool.take_event(schedd, event)
            case facts.QuerySent(schedd, overtaken):
                pool.queues[schedd].begin_query(overtaken)
            case facts.QueryEnded(query):
                pool.queues[query.schedd].end_query(query.overtaken)
            case facts.AdsRead(query, snapshot, asked, history_searched):
                if snapshot.as_of and query.steady is not None and not history_searched:
                    self._clocks.read(query.schedd, snapshot.as_of, query.steady, now)
                pool.take_snapshot(query.schedd, snapshot, query.overtaken)
                missing_jobs = set(asked) - {ad.local_id for ad in snapshot.ads} if asked else set()
                if history_searched:
                    pool.take_vanished(query.schedd, missing_jobs - query.overtaken, now.wall)
                else:
                    pool.take_missing(query.schedd, missing_jobs)
            case facts.QueueListed(query, present, running_untold):
                pool.take_listing(query.schedd, present, query.overtaken)
                self._running_untold[query.schedd] = running_untold
            case facts.JobsMatched(schedd, jobs):
                self._planner.take_matches(schedd, jobs, pool.queues[schedd].jobs, now)
            case facts.IdleAnalysed(query, why_idle, jobs, to_be_judged):
                unmoved = [job for job in jobs if job not in query.overtaken]
                self._diagnose(note_waiting(pool, query.schedd, why_idle, unmoved, now.wall), now)
                if to_be_judged:
                    self._confirmations[query.schedd].note(unmoved, now.steady)
                    self._planner.look_at(filter(None, map(pool.queues[query.schedd].jobs.get, unmoved)), now)
            case facts.HistoryUnread(schedd, wanted):
                found = filter(None, (pool.find(schedd, key) for key in wanted))
                self._planner.await_the_schedd((job for job in found if job.state is State.FAILED), now)
            case facts.SlotsListed(schedd):
                self._planner.agendas[schedd].reopen(Wait.COLLECTOR)
            case facts.RoundingRead(schedd, step_mb):
                self._learning.steps_mb[schedd] = step_mb
            case facts.SyncChanged(schedd, False):
                self._in_sync.discard(schedd)
            case facts.SyncChanged(schedd, True):
                if schedd in self._in_sync:  # no event tells of an edit
                    self._planner.look_again(self._held_and_failed(schedd, now), now)
                else:
                    self._judge_afresh(schedd, now)
                self._in_sync.add(schedd)
                self._review(now)
                self._set_breaker(now)  # before any open order is taken up
            case facts.ScheddForgotten(schedd):
                self._in_sync.discard(schedd)
                pool.take_vanished(schedd, list(pool.queues[schedd].jobs), now.wall)
                self._planner.agendas.pop(schedd, None)
            case facts.ScheddRenamed(old, new):
                self._in_sync.discard(old)
                self._planner.agendas.pop(old, None)
                self._raised_dag_nodes.clear()
                pool.rename(old, new)
            case facts.OrdersAnswered(orders):
                for order in orders:
                    self._follow_up(order, now)
            case facts.PolicyChanged(policy):
                self.policy = policy
                for queue in pool.queues.values():
                    for held in queue.held:
                        self._classify(held)
                        self._retrying.note(held, now.wall)
                    self._diagnose(queue.held, now)
                self._start_over(now)
            case facts.PauseRead(paused) if paused != self.gate.paused:
                self.gate.paused = paused
                self._start_over(now)
            case facts.NodeChoicesRead(choices) if choices != pool.node_choices:
                self._suspects.take_choices(choices)
                self._planner.forget_matches()
            case facts.TimePassed(behind):
                pool.behind = behind
                self._pass_time(now)
        self._take_changes(now)

    def is_in_sync(self, schedd: str) -> bool:
        return schedd in self._in_sync

    def has_due(self, schedd: str, now: Now) -> bool:
        return self._planner.has_due(self.policy, schedd, now)

    def is_due(self, schedd: str, job: LocalId) -> bool:
        return job in self._planner.agendas[schedd]

    def awaits_the_collector(self, schedd: str) -> bool:
        return self._planner.agendas[schedd].waits_for(Wait.COLLECTOR)

    def backlog(self, schedd: str, now: Now) -> dict[Wait, Backlog]:
        return self._planner.backlog(self.policy, schedd, now)

    def due(self, schedd: str, allowance: Allowance, now: Now) -> list[LocalId]:
        """Begins a round, which `judge` ends."""
        self._review(now)
        if schedd not in self._in_sync:
            return []
        wanted, known = [], self.pool.queues[schedd].jobs
        for key in self._planner.begin_round(self.policy, schedd, allowance, now):
            if (job := known.get(key)) and readiness.awaits_verdict(self.policy, self._reviews, job, job.diagnosis):
                self._planner.put_off(job, now)
            else:
                wanted.append(key)
        return wanted

    def collect_unconfirmed(self, schedd: str, now: Now) -> list[LocalId]:
        """Idle jobs that a rule will stop if another analysis finds the same."""
        return self._confirmations[schedd].collect(now.steady)

    def has_idle_jobs(self, schedd: str) -> bool:
        return any(family.idle for key, family in self.pool.families.items() if key.schedd == schedd)

    def searches(self) -> dict[str, str]:
        return readiness.searches(self.policy)

    def inquiry(self, schedd: str, wanted: Iterable[LocalId]) -> Inquiry:
        """What must be asked of the schedd before these jobs can be judged."""
        return readiness.inquiry(self.policy, {key: self.pool.find(schedd, key) for key in wanted})

    def hold_of(self, schedd: str, ad: JobAd) -> Hold | None:
        job = self.pool.find(schedd, ad.local_id) if ad.status == HELD else None
        return ad.hold(job.last_error if job else None)

    def judge(self, schedd: str, jobs: Sequence[Inspection], now: Now) -> list[Order]:
        """Whatever the events said, the rules see only what the queue says now. A job that is not ready gets no order."""
        if schedd not in self._in_sync:
            return []
        agenda, ready = self._planner.agendas[schedd], []
        places = agenda.in_turn()
        self._note_holds(schedd, jobs, now)
        for case in self._cases(schedd, sorted(jobs, key=lambda job: places.get(job.ad.local_id, 0)), now):
            if case.job.unreadable and case.job.unreadable.flaw is Flaw.UNSEARCHED:
                self._planner.await_the_schedd([case.known], now)
            elif readiness.is_unready(self.policy, self._reviews, case):
                self._planner.put_off(case.known, now)
            else:
                ready.append(case)
            if case.hold:
                self._held_nodes.add(case.known)
        orders = self._steer_by_hand(ready, now)
        orders += self._orders(ready, lambda case, decision: self._planner.admit(self.policy, case, decision, now), now)
        agenda.end_round()
        waiting = (each.job.ad.local_id for each in orders if each.decision.reason[0].code == UNCONFIRMED)
        self._confirmations[schedd].wanted |= dict.fromkeys(waiting)
        return orders

    def dry_run(self, schedd: str, jobs: Sequence[Inspection], now: Now) -> list[Order]:
        """What `judge` would order, as advice. It waits neither for the rate limits nor for a last sample."""
        self._note_holds(schedd, jobs, now)
        cases = self._cases(schedd, jobs, now)
        return self._orders(cases, lambda _, decision: self.gate.screen(decision), now, as_advice=True)

    def grant(self, wish: Wish, schedd: str, jobs: Sequence[Inspection], now: Now) -> list[Order]:
        """One order for each job, to be carried out only if the person confirms it."""
        granted = []
        for case in self._cases(schedd, jobs, now):
            clone = self._records.clone_of(schedd, case.job.ad) if wish.action == "resubmit" else None
            granted.append((case, grant(self.policy, wish, case, clone)))
        return [
            Order(schedd, case.job, case.lineage, decision, case.evidence, wish.who, automatic=False)
            for case, decision in self._trials.one_first(self.policy, granted)
        ]

    def steering(self, now: Now) -> Steering:
        return Steering(self.pool.node_choices, self.pool.suspects, now.wall)

    def steer_by_hand(self, schedd: str, jobs: Sequence[Inspection], now: Now) -> list[Order]:
        """What `judge` would order for the sake of people's choices about nodes, and nothing else."""
        return self._steer_by_hand(self._cases(schedd, jobs, now), now)

    def _steer_by_hand(self, cases: Sequence[Case], now: Now) -> list[Order]:
        steering, orders = self.steering(now), []
        for case in cases:
            order = steering.order(self.policy, case)
            if order and order.decision.look_again:
                self._planner.look_later(case.known, order.decision.look_again, now)
            elif order:
                orders.append(order)
        return orders

    def may_go_on(self, order: Order, now: Now) -> bool:
        """Asked before every call, also after a restart. Since it was made, the policy or the job may have changed."""
        if not order.automatic:
            return True
        job, decision = order.latest or order.job, replace(order.decision, outcome=Outcome.PENDING)
        rule = self.policy.rules_by_name.get(decision.rule or "")
        if rule is None or self.policy.mode_of(rule) is not Mode.ACT:
            return False
        if protection_of(self.policy, order.schedd, job, None):
            return False
        if decision.kind is not Kind.NOTIFY and protection_from(rule, job, None):
            return False
        if order.latest and order.latest.occasion == order.job.occasion and not self._still_stands(order, job, now):
            return False
        return self.gate.screen(decision).outcome is Outcome.PENDING

    def _still_stands(self, order: Order, job: Inspection, now: Now) -> bool:
        """An order that stops a job must be one that the rules would give now. Any order yields to a `leave` rule."""
        (case,), kind = self._cases(order.schedd, [job], now), order.decision.kind
        decisions = self._decide(replace(case, past=[each for each in case.past if each not in case.unsettled]))
        if kind in DESTRUCTIVE:
            return any((each.kind, each.outcome) == (kind, Outcome.PENDING) for each in decisions)
        return kind is Kind.NOTIFY or all(
            each.reason[0].code not in ("told_to_leave", "condition_failed") for each in decisions
        )

    def collect_alerts(self) -> list[Alert]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def _take_changes(self, now: Now) -> None:
        if changed := self.pool.collect_changed():
            self._reviews.note(changed)
            for job, moved in changed.items():
                reclassified = job.state is State.HELD and self._classify(job)
                self._retrying.note(job, now.wall)
                if (moved or reclassified) and self._concerns_the_rules(job, now):
                    self._planner.look_at([job], now)
                if moved:
                    self._planner.note_moved(job)
                    self._planner.look_at(self._held_nodes.take_beneath(job), now)
                    if job.problem and any(rule.action is not Action.NOTIFY for rule in rules_naming(self.policy, job)):
                        self._planner.look_at([job], now)
            self._diagnose(changed, now)

    def _diagnose(self, jobs: Iterable[Job], now: Now) -> None:
        changed = note_problems(self.pool, self.policy.criteria, jobs, now.wall)
        self._put_to_problem_rules(changed, now)

    def _put_to_problem_rules(self, jobs: Iterable[Job], now: Now) -> None:
        """A hold comes before the rules whatever its cause."""
        active = (State.IDLE, State.RUNNING)
        jobs = (
            job
            for job in jobs
            if job.state in active or (job.state is State.FAILED and self._concerns_the_rules(job, now))
        )
        self._planner.look_again(worth_judging(self.policy, jobs), now)

    def _classify(self, job: Job) -> bool:
        """True if its hold now means something else."""
        before, job.diagnosis = job.diagnosis, job.hold and self.policy.classify(job.hold)
        if job.diagnosis != before:
            self.pool.changes.jobs.add(job)
        return job.diagnosis != before

    def _concerns_the_rules(self, job: Job, now: Now) -> bool:
        if job.state is State.FAILED:
            age_s = self._clocks.at_schedd(job.schedd, now) - job.since
            return bool(self.policy.rules_by_state[job.state]) and age_s < _FAILED_JOBS_WITHIN_S
        if job.state is State.IDLE and not job.attempts:
            return (job.dag_node or (job.notes or "").removeprefix("DAG Node: ")) in self._raised_on(job.schedd)
        return job.state is State.HELD

    def _raised_on(self, schedd: str) -> set[str]:
        if schedd not in self._raised_dag_nodes:
            self._raised_dag_nodes[schedd] = self._records.raised_dag_nodes(schedd)
        return self._raised_dag_nodes[schedd]

    def _held_and_failed(self, schedd: str, now: Now) -> list[Job]:
        """By id, as jobs that are close together cost the schedd less."""
        jobs = (job for job in self.pool.queues[schedd].jobs.values() if job.state in (State.HELD, State.FAILED))
        return sorted((job for job in jobs if self._concerns_the_rules(job, now)), key=lambda job: job.local_id)

    def _start_over(self, now: Now) -> None:
        for schedd in self._in_sync:
            self._judge_afresh(schedd, now)

    def _judge_afresh(self, schedd: str, now: Now) -> None:
        """Every job that was put to the rules, for whatever reason."""
        self._planner.start_over(schedd)
        self._planner.look_at(self._held_and_failed(schedd, now), now)
        self._put_to_problem_rules(self.pool.queues[schedd].jobs.values(), now)
        self._scan.start_soon()
        for family in self.pool.families.values():
            if family.key.schedd == schedd:
                family.running = dict.fromkeys(family.running, 0.0)
                if family.lesson or (family.kind and family.kind.batches):
                    family.idle, family.next_sizing = dict.fromkeys(family.idle), 0.0
                    for factory in family.factories.values():
                        factory.offered_mb = None
                    self._to_size.add(family)
        for suspect in self.pool.suspects.values():
            if suspect.until > now.wall:
                self._planner.look_at(self._suspects.jobs_to_steer(suspect), now)

    def _attend(self, attention: Attention, now: Now) -> None:
        self._planner.look_at(attention.jobs, now)
        self._to_size |= attention.families
        self._diagnose(attention.diagnosed, now)

    def _review(self, now: Now) -> None:
        self._take_changes(now)
        self._attend(self._reviews.step(self.policy.criteria, *now), now)
        for family in [family for family in self._to_size if family.next_sizing <= now.steady]:
            self._to_size.discard(family)
            rules = self.policy.rules_that(Action.SIZE)
            self._planner.look_at(jobs_to_resize(self.pool, family, rules, now), now)

    def _pass_time(self, now: Now) -> None:
        if self._clocks.has_stepped(now):
            self._start_over(now)
        self._review(now)
        self._attend(self._scan.step(self.policy.criteria, now.wall), now)
        self._planner.look_at(self._trials.step(self._in_sync, now), now)
        for suspect in dict.fromkeys(self._suspects.weigh(self.policy.detect, now.wall)):
            self._planner.look_at(self._suspects.jobs_to_steer(suspect), now)
            if suspect.since == now.wall:
                self._diagnose(self._suspects.failed_jobs(suspect), now)
                self._alerts.append(self._alert(suspect))
        if abs(now.steady - self._last_second) >= 1:
            self._seconds, self._last_second = self._seconds + 1, now.steady
            self.pool.tidy(now.wall, self.pool.nodes_in_turn(self._seconds), jobs=self._seconds % 60 == 0)
            self._failures = {job: at for job, at in self._failures.items() if now.steady - at < _FAILURES_KEPT_S}
            self._set_breaker(now)

    def _alert(self, suspect: Suspect) -> Alert:
        rules = self.policy.rules_that(Action.AVOID)
        acting = [rule for rule in rules if self.policy.mode_of(rule) is Mode.ACT]
        telling = acting or [rule for rule in rules if rule.notify]
        steered = bool(acting) and suspect.avoided and not self.gate.paused
        rule = telling[0].name if telling and self.policy.notify.has_receivers else None
        return Alert(suspect, steered, bool(acting), rule)

    def _set_breaker(self, now: Now) -> None:
        pool, limits = self.pool, self.policy.limits
        stalled = len(pool.quiet) if self.policy.stops_stalled_jobs else 0
        newly_held = running = 0
        if stalled + sum(len(queue.held) for queue in pool.queues.values()) >= limits.breaker_jobs:
            for schedd, queue in pool.queues.items():
                since = self._clocks.at_schedd(schedd, now) - limits.breaker_window
                newly_held += sum(job.since > since and job.hold_code not in PEOPLES_CODES for job in queue.held)
            running = sum(len(family.running) for family in pool.families.values())
            running += sum(self._running_untold.values())
        self.gate.set_breaker(limits, newly_held + stalled, max(0, running - stalled))

    def _note_holds(self, schedd: str, jobs: Sequence[Inspection], now: Now) -> None:
        self._take_changes(now)
        for job in jobs:
            known = self.pool.queues[schedd].jobs.get(job.ad.local_id)
            if known and known.submitted == job.ad.submitted and job.ad.status == HELD:
                self._retrying.note_judged(known, job.occasion, now.wall)

    def _cases(self, schedd: str, jobs: Sequence[Inspection], now: Now) -> list[Case]:
        self._review(now)
        cases, ahead_s = [], self._clocks.at_schedd(schedd, now) - now.wall
        for job in jobs:
            known = self.pool.queues[schedd].jobs.get(job.ad.local_id)
            if known is None or known.submitted != job.ad.submitted:  # an ad that the journal kept
                known = job_from(schedd, job.ad)
            elif known.problem:  # a loop or a stall can end with no news
                note_problems(self.pool, self.policy.criteria, [known], now.wall)
            hold, lineage = job.ad.hold(known.last_error), self._records.lineage_of(schedd, job)
            diagnosis = (
                known.diagnosis if hold == known.hold and known.diagnosis else hold and self.policy.classify(hold)
            )
            evidence = gather(self.pool, self.policy.criteria, known, job.ad, now.wall)
            evidence.just_analysed = self._confirmations[schedd].is_fresh(job.ad.local_id, now.steady)
            self._trials.add_evidence(evidence, known, now.wall)
            past = self._past(schedd, lineage, job.ad, now)
            cases.append(Case(job, known, diagnosis, evidence, lineage, past, now.wall, ahead_s))
        return cases

    def _past(self, schedd: str, lineage: str, ad: JobAd, now: Now) -> list[Past]:
        """A failure is dated by the steady clock, as back-off counts from it."""
        past, failed = self._records.past(lineage, ad), self._failures.get((schedd, ad.local_id))
        if failed is None:
            return past
        time = now.wall - (now.steady - failed)
        return [each._replace(time=time) if each.own and each.outcome is Outcome.FAILED else each for each in past]

    def _decide(self, case: Case) -> list[Decision]:
        try:
            return decide(self.policy, case)
        except Exception as error:  # whatever it is about this job, the others must be judged
            return [leave(finding("own_fault", error=repr(error)))]

    def _decisions(self, cases: Sequence[Case], now: Now) -> list[tuple[Case, Decision]]:
        judged = (case for case in cases if case.job.in_queue or case.job.ad.state is State.FAILED)
        decisions = [(case, decision) for case in judged for decision in self._decide(case)]
        if self._in_sync and any(decision.kind in DESTRUCTIVE for _, decision in decisions):
            self._set_breaker(now)  # these very holds may be what opens it
        return decisions

    def _orders(
        self, cases: Sequence[Case], admit: Callable[[Case, Decision], Decision], now: Now, as_advice: bool = False
    ) -> list[Order]:
        decisions, orders = self._decisions(cases, now), []
        self._trials.line_up(self.policy, decisions, self.gate.paused)
        for case, decided in decisions:
            decision = admit(case, self._trials.screen(self.policy, case, decided))
            self._trials.note_admitted(case, decision)
            if as_advice and decision.outcome is Outcome.PENDING:
                decision = replace(decision, outcome=Outcome.ADVISED)
            orders.append(self._order(case, decision))
        return orders

    def _order(self, case: Case, decision: Decision) -> Order:
        repeated = decision.outcome is not Outcome.PENDING and repeats(decision, case.this_occasion)
        return Order(case.schedd, case.job, case.lineage, decision, case.evidence, self._who, repeated=repeated)

    def _follow_up(self, order: Order, now: Now) -> None:
        ad, decision = order.job.ad, order.decision
        if decision.change and ad.dag_node:
            self._raised_on(order.schedd).add(ad.dag_node)
        if order.result is None or decision.kind in OF_FACTORIES:
            return
        if order.result.outcome is Outcome.FAILED:
            self._failures[order.schedd, ad.local_id] = now.steady
        done = order.result.outcome is Outcome.DONE
        if done and (ad.status in WAITING or decision.kind in DESTRUCTIVE):  # changes that a poll would not show
            self.pool.take_missing(order.schedd, [ad.local_id])
        if done and decision.kind is Kind.UNDO:
            self.pool.take_missing(order.schedd, [ad.local_id])
        if order.result.new_cluster:  # the hold that a copy stays on is written by an edit
            self.pool.take_missing(order.schedd, [(order.result.new_cluster, order.result.new_proc)])
        if not done or (ad.status == HELD and decision.kind is Kind.AVOID):  # which may now be released
            self._planner.look_at([job_from(order.schedd, ad)], now)
