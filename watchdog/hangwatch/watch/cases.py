"""One job's incidents: gives each verdict to its case, and carries out what `watch.life` asks."""

import time
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from hangwatch.act import kill
from hangwatch.act.ender import Ender
from hangwatch.config.settings import Settings
from hangwatch.explain import notes
from hangwatch.explain.decisions import decision_text
from hangwatch.incident.model import Action, Incident
from hangwatch.judge import policy
from hangwatch.judge.decision import Decision
from hangwatch.judge.judge import Assessment
from hangwatch.judge.plan import plan, waiters_for
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.linux import procfs
from hangwatch.observe.observer import Observer
from hangwatch.watch import context
from hangwatch.watch.case import TIMEOUT_KEY, Case, Key, Stall, position_of
from hangwatch.watch.job_reporter import JobReporter
from hangwatch.watch.life import (
    Acted,
    Cancelled,
    Effect,
    Event,
    FuseAnswered,
    HubEvent,
    JobCleared,
    Life,
    Match,
    Stalled,
    advance,
)
from hangwatch.watch.outlook import outlook
from hangwatch.watch.updates import Updates

if TYPE_CHECKING:
    from hangwatch.cluster.verdict import JoinedVerdict

_REMEMBERED_CASES = 16


class Restraint(NamedTuple):
    """`admit` is the fuse: given a number of processes to end, it returns its objection, if any.

    A dry run asks the fuse too, and then ends nothing.
    """

    admit: Callable[[int], Decision | None]
    dry_run: bool


UNRESTRAINED = Restraint(lambda _count: None, dry_run=False)


class Cases:
    """`shared` has the latest case for each of the hub's incidents, by id.

    `add_pace` completes a stall's incident with what the profiles show.
    """

    def __init__(
        self,
        observer: Observer,
        settings: Settings,
        reporter: JobReporter,
        restraint: Restraint,
        add_pace: Callable[[Verdict, Incident], Incident],
    ) -> None:
        self.found_stall = False
        self.ended_part = False
        self.ended_job = False
        self.shared: dict[str, Case] = {}
        self.updates = Updates(reporter)
        self._observer, self._settings = observer, settings
        self._reporter, self._restraint, self._add_pace = reporter, restraint, add_pace
        self._cases: list[Case] = []
        self._suspects: list[UnitGraph] = []

    @property
    def is_busy(self) -> bool:
        return any(case.life.test for case in self._cases)

    @property
    def has_open(self) -> bool:
        return any(case.life.is_open for case in self._cases)

    def open_for(self, key: Key) -> Case | None:
        return next((c for c in self._cases if c.life.is_open and c.stall.key == key), None)

    def is_being_ended(self, key: Key) -> bool:
        return (case := self.open_for(key)) is not None and case.life.acted_at is not None

    def handle(self, stall: Stall) -> bool:
        """Whether the verdict led to an ending."""
        (verdict, joined), on_stall = stall, self._settings.on_stall
        decision = joined.decide(on_stall) if joined else policy.decide(verdict, on_stall)
        if joined is None or joined.has_lasted(self._settings.end_after):
            decision = policy.after_a_while(decision, verdict, self._settings.end_after)
        found = self._match_joined(stall, joined, decision) if joined else self._match(stall)
        if found is None:
            return False
        (case, match), stages = found, tuple(plan(verdict.graph)) if decision.end else ()
        effects = self._advance(case, Stalled(match, decision, stages), stall)
        if joined and match is Match.NEW:
            self.shared[case.incident.id] = case
        return Effect.END in effects

    def report(self, verdict: Verdict, decision: Decision) -> Incident:
        """Open an incident for a stall that is spared, whatever the policy says."""
        case = self._new(Stall(verdict))
        self._advance(case, Stalled(Match.NEW, decision))
        return case.incident

    def report_cancelled(self, verdict: Verdict, decision: Decision) -> None:
        if not self.open_for(verdict.graph.unit.key):
            self._advance(self._new(Stall(verdict)), Cancelled(decision))

    def follow(self, assessment: Assessment, stalled_on_hub: Container[Key]) -> None:
        self._suspects = assessment.graphs
        if assessment.view.history.suspended:
            return
        for case in [c for c in self._cases if c.life.is_open and c.stall.key != TIMEOUT_KEY]:
            self._advance(case, seen := case.sampled(assessment, stalled_on_hub))
            if seen.was_killed and not case.life.is_open:
                self.updates.vanished(case)
        ended = [case for case in self._cases if case.life.is_done_acting]
        recovered = [case for case in self._cases if case.life.status == "recovered"]
        recent = {*ended[-_REMEMBERED_CASES:], *recovered[-_REMEMBERED_CASES:]}
        self._cases = [case for case in self._cases if case.life.is_open or case in recent]

    def close_cancelled(self, decision: Decision, actions: Sequence[Action]) -> None:
        """Mark the open incidents as ended, since their job was cancelled and is gone."""
        for case in [case for case in self._cases if case.life.is_open]:
            pids = {process.pid for process in case.involved}
            self._advance(case, JobCleared(tuple(a for a in actions if a.pid in pids), decision))

    def _new(self, stall: Stall, *, is_admitted: bool = False) -> Case:
        blank = context.blank_incident("stall", self._observer.origin.job)
        life = Life(self._restraint.dry_run, is_admitted)
        return Case(life, stall, blank, stall.verdict.graph.unit.live)

    def _match(self, stall: Stall) -> tuple[Case, Match]:
        """The case that a verdict belongs to. One hang is one incident, however it develops."""
        if case := self.open_for(stall.key):
            return case, Match.SAME
        for case in () if stall.verdict.is_for_the_whole_job else self._cases:
            if case.has_aftermath(stall.verdict):
                return case, Match.AFTERMATH
        for case in self._cases:
            if case.has_just_recovered(stall):
                was, now = case.incident, self._describe(stall, case.incident)
                if (was.cause, was.culprits) == (now.cause, now.culprits):
                    return case, Match.RELAPSE
        return self._new(stall), Match.NEW

    def _match_joined(
        self, stall: Stall, joined: "JoinedVerdict", decision: Decision
    ) -> tuple[Case, Match] | None:
        """As `_match`, but the hang goes on under the hub's id. None if nothing is to change."""
        case, theirs, is_admitted = self.open_for(stall.key), joined.finding.incident, False
        if case and case.life.acted_at is not None:
            self.shared.setdefault(theirs.id, case)
            return None
        if case and case.incident.id != theirs.id:
            is_admitted = case.life.is_admitted
            case.incident = _with_note(case.incident, notes.continued_as(theirs.id))
            self._advance(case, HubEvent.SUPERSEDED)
            case = None
        if case is None:
            if (case := self.shared.get(theirs.id)) is None:
                return self._new(stall, is_admitted=is_admitted), Match.NEW
            if joined.own is None or case.life.acted_at is not None:
                # What this node ended is dealt with as any other ending's aftermath.
                return self._match(stall) if decision.end else None
            case.stall = stall
            self._advance(case, HubEvent.REOPENED)
        self.shared[theirs.id] = case
        if theirs.improves_on(case.incident):
            return case, Match.IMPROVED
        is_confirmed = joined.own and joined.ruling.state == "stalled"
        return case, Match.CONFIRMED if is_confirmed else Match.SAME

    def _advance(self, case: Case, event: Event, stall: Stall | None = None) -> list[Effect]:
        """Carry out an event's effects, and return them. `stall` is the event's verdict."""
        stall = stall or case.stall
        history = stall.verdict.graph.view.history
        # Ending takes time, which the last sample does not include.
        now = history.clock_at(time.monotonic()) if isinstance(event, Acted) else history.now
        case.life, effects = advance(case.life, event, now)
        answers: list[Event] = []
        for effect in effects:
            match effect:
                case Effect.ASK_FUSE:
                    assert isinstance(event, Stalled)
                    objection = self._restraint.admit(len(stall.verdict.graph.unit.live))
                    answers.append(FuseAnswered(event, objection))
                case Effect.DESCRIBE:
                    case.stall, case.incident = stall, self._describe(stall, case.incident)
                case Effect.NOTE_AFTERMATH:
                    note = notes.went_on(self._describe(stall, case.incident).summary)
                    case.stall, case.incident = stall, _with_note(case.incident, note)
                case Effect.RECORD:
                    self._record(case)
                case Effect.ANNOUNCE:
                    self._reporter.announce(case.incident, case.path)
                    self.updates.announced(case)
                case Effect.TELL_PYTEST:
                    self._tell_pytest(case)
                case Effect.END:
                    self.updates.follow(case)
                    answers.append(self._end(case))
                case Effect.INTERRUPT:
                    assert case.test and case.life.test and case.life.test.interrupt
                    kill.send(kill.Victim(case.test.pid, case.test.start), case.life.test.interrupt)
                case Effect.CONCLUDE:
                    # Those that concluded last are remembered longest.
                    self._cases.remove(case)
                    self._cases.append(case)
                    self._reporter.conclude(case.incident)
                    if case.life.status == "recovered":
                        case.told = None
        self.updates.follow(case)
        for answer in answers:
            effects += self._advance(case, answer, stall)
        return effects

    def _describe(self, stall: Stall, base: Incident) -> Incident:
        """Once an incident has the hub's account, only a better one from the hub replaces it."""
        verdict, joined = stall
        if joined and joined.finding.incident.improves_on(base):
            return joined.own_copy(self._own_account(verdict, base))
        return base if base.fleet else self._own_account(verdict, base)

    def _own_account(self, verdict: Verdict, base: Incident) -> Incident:
        return self._add_pace(verdict, context.stall_incident(verdict, base, self._observer))

    def _record(self, case: Case) -> None:
        life, self.found_stall = case.life, True
        if case not in self._cases:
            self._cases.append(case)
        assert life.decision is not None
        is_pending = life.is_open and life.acted_at is None and not life.is_dry_run
        later = outlook(life.decision, case.stall.verdict, self._settings) if is_pending else None
        case.incident = replace(
            case.incident,
            revision=case.incident.revision + case.is_written,
            status=life.status,
            decision=decision_text(life.decision, is_done=life.status == "ended", outlook=later),
            actions=life.actions,
        )
        case.path, case.is_written = self._reporter.record(case.incident), True

    def _tell_pytest(self, case: Case) -> None:
        """Give the verdict to the test's process and those above it, any of which may report."""
        from hangwatch.report.brief import failure_message

        graph = case.stall.verdict.graph
        if graph.unit.kind != "test":
            return
        message = failure_message(self._reporter.sealed(case.incident), case.path)
        test = graph.view.test_process(graph.unit.roots[0])
        for process in (test, *graph.view.history.ancestors(test)):
            if channel := context.channel_of(self._observer, process.pid):
                channel.post_verdict(graph.unit.test, message)

    def _end(self, case: Case) -> Acted:
        stage, graph = case.life.stages[0], case.stall.verdict.graph
        history, lineage = graph.view.history, self._observer.lineage
        ender = Ender(lineage, self._settings.keep, self._observer.refresh)
        interrupt = None
        if test := history.processes.get(stage.must_move or 0):
            case.test, case.test_threads = test, graph.view.helpers(test)
            # A test may have reset the handler since it began, and SIGINT would then kill pytest.
            is_safe = stage.interrupt and procfs.may_catch(test.pid, stage.interrupt)
            if interrupt := stage.interrupt if is_safe and test.pid not in ender.kept() else None:
                kill.send(kill.Victim(test.pid, test.start), interrupt)
        # A whole job takes along what has slipped out of its tree.
        roots = None if lineage.root.pid in stage.roots else stage.roots
        grace = self._settings.kill_grace
        actions = ender.end(roots, grace, test=None if test else graph.unit.test)
        signalled = {action.pid for action in actions if action.signal}
        self.updates.signalled |= signalled
        self.ended_part |= bool(signalled or interrupt)
        self.ended_job |= lineage.root.pid in signalled
        ended = {action.pid for action in actions if action.signal and action.outcome == "exited"}
        now = history.clock_at(time.monotonic())
        for waiter in waiters_for(
            ended | {test.pid} if test else ended, graph.view, self._suspects
        ):
            waiter.released_at = now
        return Acted(tuple(actions), position_of(test) if test else None, interrupt)


def _with_note(incident: Incident, note: str) -> Incident:
    return replace(incident, notes=(*incident.notes, note))
