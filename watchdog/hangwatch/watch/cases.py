"""One hang is one incident: from its verdict, through its ending or recovery, to its last write."""

import signal
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from hangwatch.act import kill
from hangwatch.act.ender import Ender
from hangwatch.config.settings import Settings
from hangwatch.explain.decisions import decision_text
from hangwatch.explain.describe import describe_stall
from hangwatch.incident.model import Action, Incident
from hangwatch.judge import policy
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.judge import Assessment
from hangwatch.judge.plan import Stage, plan, waiters_for
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.linux import procfs
from hangwatch.observe.observer import Observer
from hangwatch.watch import context
from hangwatch.watch.job_reporter import JobReporter
from hangwatch.watch.reporter import Reporter

# How long an interrupted test has to leave its phase: if it stays quiet, and at all.
QUIET_RESPONSE_SECONDS = 3.0
BUSY_RESPONSE_SECONDS = 10.0
LEAST_TEARDOWN_SECONDS = 30.0
# A stall that begins this soon after an ending, among its survivors, is the same hang.
AFTERMATH_SECONDS = 3.0
MAX_INTERRUPTS = 4
# A process that is being killed looks busy for a moment.
RECOVERY_SECONDS = 1.0
_REMEMBERED_CASES = 16

Key = tuple[object, ...]


class Restraint(NamedTuple):
    """`admit` is asked before so many processes are ended, and returns its objection, if it has
    one. Once it has agreed, it is not asked again about that hang. A dry run stops after it."""

    admit: Callable[[int], Decision | None] = lambda _count: None
    dry_run: bool = False


@dataclass
class _Trial:
    """A test that was left alive, to see whether it goes on."""

    process: ProcessHistory
    stage: object
    attempt: object
    interrupt: int | None
    places: list[object]
    was_released: bool = False


def _place(process: ProcessHistory) -> object:
    return process.main.shape if process.main else None


@dataclass
class Case:
    key: Key
    incident: Incident
    verdict: Verdict
    involved: list[ProcessHistory]
    path: Path | None = None
    is_written: bool = False
    stages: list[Stage] = field(default_factory=list)
    trial: _Trial | None = None
    acted_at: float | None = None
    cleared_at: float | None = None
    test_threads: list[ThreadHistory] = field(default_factory=list)


class Cases:
    def __init__(self, observer: Observer, settings: Settings, reporter: Reporter) -> None:
        self.settings = settings
        self.restraint = Restraint()
        self.found_stall = False
        self.ended_part = False
        self.ended_job = False
        self._observer, self._reporter = observer, JobReporter(reporter, observer.secrets)
        self._open: dict[Key, Case] = {}
        self._admitted: set[Key] = set()
        self._suspects: list[UnitGraph] = []
        self._last_ended: list[Case] = []
        self._last_recovered: deque[Case] = deque(maxlen=_REMEMBERED_CASES)

    @property
    def is_busy(self) -> bool:
        return any(case.trial for case in self._open.values())

    def _write(self, case: Case, **changes: object) -> None:
        revision = case.incident.revision + case.is_written
        if changes.get("status") == "ended":
            changes["decision"] = context.as_done(case.incident.decision)
        case.incident = msgspec.structs.replace(case.incident, revision=revision, **changes)
        case.path, case.is_written = self._reporter.record(case.incident), True

    def describe(self, verdict: Verdict, base: Incident) -> Incident:
        view, unit = verdict.graph.view, verdict.graph.unit
        printing = []
        if unit.kind == "test":
            involved = view.claims.keys() | verdict.graph.nodes.keys()
            others = (p for p in unit.live if p.pid in involved and p not in unit.roots)
            printing = [view.test_process(unit.roots[0]), *others]
        return msgspec.structs.replace(
            describe_stall(verdict, base),
            workers=context.workers(view, self._observer),
            output_tail=context.output_tail(printing),
        )

    def open(self, verdict: Verdict, decision: Decision) -> Case:
        blank = context.blank_incident("stall", self._observer.origin.job)
        unit = verdict.graph.unit
        case = Case(unit.key, self.describe(verdict, blank), verdict, unit.live)
        self._open[unit.key], self.found_stall = case, True
        self._decide(case, decision, is_news=True)
        return case

    def _restrained(self, verdict: Verdict, decision: Decision) -> Decision:
        unit = verdict.graph.unit
        if decision.end and unit.key not in self._admitted:
            if objection := self.restraint.admit(len(unit.live)):
                return objection
            self._admitted.add(unit.key)
        is_rehearsed = decision.end and self.restraint.dry_run
        return spare(Reason.DRY_RUN) if is_rehearsed else decision

    def _decide(self, case: Case, decision: Decision, *, is_news: bool) -> None:
        # Every ending begins here, whoever made the decision.
        is_ours = decision.reason is not Reason.CANCELLED
        decision = self._restrained(case.verdict, decision) if is_ours else decision
        ends = decision.end and is_ours
        case.stages = plan(case.verdict.graph) if ends else []
        self._write(case, status="ending" if ends else "reported", decision=decision_text(decision))
        if is_news:
            self._reporter.announce(case.incident, case.path)
        if ends:
            self._post_verdict(case)
            self._next_stage(case)

    def decision_on(self, verdict: Verdict) -> Decision:
        return policy.decide(verdict, self.settings.on_stall)

    def hear(self, verdict: Verdict) -> bool:
        """Whether it led to an ending."""
        decision = self._restrained(verdict, self.decision_on(verdict))
        case = self._open.get(verdict.graph.unit.key)
        if case is None and (earlier := self._aftermath_of(verdict)):
            if decision.end:
                self._last_ended.remove(earlier)
                earlier.key, earlier.verdict = verdict.graph.unit.key, verdict
                summary = self.describe(verdict, earlier.incident).summary
                note = f"after the first ending, the hang went on: {summary}"
                earlier.incident = msgspec.structs.replace(
                    earlier.incident, notes=(*earlier.incident.notes, note)
                )
                self._open[earlier.key] = earlier
                self._decide(earlier, decision, is_news=False)
        elif case is None and (relapsed := self._relapse_of(verdict)):
            self._last_recovered.remove(relapsed)
            relapsed.verdict, relapsed.cleared_at = verdict, None
            relapsed.incident = self.describe(verdict, relapsed.incident)
            self._open[relapsed.key] = relapsed
            self._decide(relapsed, decision, is_news=decision.end)
        elif case is None:
            self.open(verdict, decision)
        elif case.acted_at is None and decision.end:
            case.verdict, case.incident = verdict, self.describe(verdict, case.incident)
            self._decide(case, decision, is_news=False)
        else:
            return False
        return decision.end

    def is_open(self, verdict: Verdict) -> bool:
        return verdict.graph.unit.key in self._open

    def _relapse_of(self, verdict: Verdict) -> Case | None:
        """It only stirred, and is stuck again where it was."""
        now = (
            self.describe(verdict, self._last_recovered[0].incident)
            if self._last_recovered
            else None
        )
        for case in self._last_recovered:
            was = case.incident
            is_same = now and (was.cause, was.culprits) == (now.cause, now.culprits)
            is_prompt = verdict.quiet_since <= (case.cleared_at or 0) + AFTERMATH_SECONDS
            if case.key == verdict.graph.unit.key and is_same and is_prompt:
                return case
        return None

    def _aftermath_of(self, verdict: Verdict) -> Case | None:
        """A pool whose ranks we ended, say, goes on waiting for their results."""
        unit = verdict.graph.unit
        for case in self._last_ended:
            assert case.acted_at is not None
            signalled = {action.pid for action in case.incident.actions}
            is_prompt = verdict.quiet_since <= case.acted_at + AFTERMATH_SECONDS
            blames_the_ended = any(target.pid in signalled for target in verdict.culprits)
            is_same_work = unit.key == case.key or unit.kind == "job"
            was_involved = any(root is process for root in unit.roots for process in case.involved)
            # An interrupted test's threads stay stuck, and keep its pytest from exiting.
            threads = {node.thread for node in verdict.graph.end_nodes if node.cause}
            is_its_thread = unit.kind == "session" and not threads.isdisjoint(case.test_threads)
            if is_its_thread or (is_same_work and was_involved and (is_prompt or blames_the_ended)):
                return case
        return None

    def _post_verdict(self, case: Case) -> None:
        """So that pytest's report carries the verdict, whichever process gets to write it."""
        graph = case.verdict.graph
        if graph.unit.kind != "test":
            return
        where = f" [{case.path}]" if case.path else ""
        shown = self._reporter.sealed(case.incident)
        message = f"hangwatch: {shown.cause}: {shown.summary}{where}"
        test = graph.view.test_process(graph.unit.roots[0])
        for process in (test, *graph.view.history.ancestors(test)):
            if channel := context.channel_of(self._observer, process.pid):
                channel.post_verdict(graph.unit.test, message)

    def _next_stage(self, case: Case) -> None:
        stage, graph = case.stages.pop(0), case.verdict.graph
        history, lineage = graph.view.history, self._observer.lineage
        ender = Ender(lineage, self.settings.keep, self._observer.refresh)
        case.trial = None
        if process := history.processes.get(stage.must_move or 0):
            # A test may have reset the handler since it began, and SIGINT would then kill pytest.
            is_safe = stage.interrupt and procfs.catches(process.pid, stage.interrupt)
            number = stage.interrupt if is_safe and process.pid not in ender.kept() else None
            case.trial = _Trial(process, process.stage, process.attempt, number, [_place(process)])
            case.test_threads = graph.view.helpers(process)
            if number:
                kill.send(kill.Victim(process.pid, process.sample.start), number)
        # A whole job takes along what has slipped out of its tree.
        roots = None if lineage.root.pid in stage.roots else stage.roots
        actions = ender.end(
            roots, self.settings.kill_grace, test=None if case.trial else graph.unit.test
        )
        signalled = {action.pid for action in actions if action.signal}
        self.ended_part |= bool(signalled or (case.trial and case.trial.interrupt))
        self.ended_job |= lineage.root.pid in signalled
        case.acted_at = history.clock_at(time.monotonic())
        ended = {action.pid for action in actions if action.signal and action.outcome == "exited"}
        if case.trial:
            case.trial.was_released = bool(ended)
            ended.add(case.trial.process.pid)
        for waiter in waiters_for(ended, graph.view, self._suspects):
            waiter.released_at = case.acted_at
        case.incident = msgspec.structs.replace(
            case.incident, actions=(*case.incident.actions, *actions)
        )
        if case.trial is None:
            self._close(case)

    def _close(self, case: Case) -> None:
        del self._open[case.key]
        self._last_ended = [*self._last_ended[1 - _REMEMBERED_CASES :], case]
        has_worked = any(a.outcome in ("exited", "interrupted") for a in case.incident.actions)
        is_all_kept = bool(case.incident.actions) and all(
            a.outcome == "kept" for a in case.incident.actions
        )
        if is_all_kept:
            self._write(case, status="reported", decision="not ended: it is on the keep list")
        else:
            self._write(
                case, status="ended" if has_worked or not case.incident.actions else "reported"
            )
        self._reporter.conclude(case.incident)
        if case.incident.status == "reported":
            # It is still there, and must not be heard of again as a new hang.
            self._open[case.key] = case

    def _end_trial(self, case: Case, trial: _Trial, *, has_moved: bool) -> None:
        if trial.interrupt:
            action = Action(
                pid=trial.process.pid,
                signal=signal.Signals(trial.interrupt).name,
                outcome="interrupted" if has_moved else "survived",
            )
            case.incident = msgspec.structs.replace(
                case.incident, actions=(action, *case.incident.actions)
            )
        case.trial = None
        if has_moved:
            self._close(case)
        else:
            self._next_stage(case)

    def _follow_trial(self, case: Case, trial: _Trial, assessment: Assessment) -> None:
        assert case.acted_at is not None
        now, process = assessment.view.now, trial.process
        waited = now - case.acted_at
        quiet = now - max(assessment.progress.get(case.key, now), case.acted_at)
        if not process.alive or process.attempt != trial.attempt:
            self._end_trial(case, trial, has_moved=True)
            return
        # An interrupt is taken at once, but a test may look at its children only now and then.
        if process.stage == trial.stage and (trial.interrupt or not trial.was_released):
            is_deaf = quiet >= QUIET_RESPONSE_SECONDS or waited >= BUSY_RESPONSE_SECONDS
        else:
            timeout = case.verdict.stall_timeout
            is_late = case.key in assessment.overdue and waited >= max(
                timeout, LEAST_TEARDOWN_SECONDS
            )
            is_deaf = quiet >= timeout or is_late
        # It took the interrupt, and is now stuck in a `finally` or a fixture's teardown.
        is_stuck_anew = _place(process) not in trial.places and len(trial.places) < MAX_INTERRUPTS
        if is_deaf and is_stuck_anew and trial.interrupt == signal.SIGURG:
            trial.places.append(_place(process))
            kill.send(kill.Victim(process.pid, process.sample.start), trial.interrupt)
            case.acted_at = now
        elif is_deaf:
            self._end_trial(case, trial, has_moved=False)

    def _has_recovered(self, case: Case, assessment: Assessment) -> bool:
        if case.key in assessment.progress:
            has_worked = assessment.progress[case.key] > case.verdict.quiet_since + 0.5
            is_cleared = has_worked or case.verdict.overdue is not None
            return is_cleared and case.key not in assessment.overdue
        # The unit is gone: by going on, or because somebody killed it.
        unit, nodes = case.verdict.graph.unit, case.verdict.graph.nodes.values()
        watched = [*unit.roots, *(node.process for node in nodes if unit.kind == "group")]
        codes = [p.exit.code for p in watched if p.exit and p in case.involved]
        return all(code is None or 0 <= code < 128 for code in codes)

    def follow(self, assessment: Assessment) -> None:
        self._admitted &= self._open.keys()
        self._suspects = assessment.graphs
        if assessment.view.history.suspended:
            return
        now = assessment.view.now
        for case in list(self._open.values()):
            is_gone = case.key not in assessment.progress
            if case.trial:
                self._follow_trial(case, case.trial, assessment)
            elif not self._has_recovered(case, assessment):
                case.cleared_at = None
                if is_gone:
                    del self._open[case.key]
            elif is_gone or now - (case.cleared_at or now) >= RECOVERY_SECONDS:
                self._last_recovered.append(self._open.pop(case.key))
                self._write(case, status="recovered")
                self._reporter.conclude(case.incident)
            else:
                case.cleared_at = case.cleared_at or now

    def settle_cancelled(self, actions: list[Action]) -> None:
        """Hangs that were only reported have now ended with the job."""
        for case in self._open.values():
            pids = {process.pid for process in case.involved}
            own = [action for action in actions if action.pid in pids]
            self._write(case, status="ended", actions=(*case.incident.actions, *own))
        self._open.clear()
