"""Cases whose incident is shared with other nodes."""

from msgspec.structs import replace

from hangwatch.cluster.verdict import JoinedVerdict
from hangwatch.cluster.wire import Finding, FleetIncident
from hangwatch.config.settings import Settings
from hangwatch.explain.decisions import decision_text
from hangwatch.incident.model import Incident
from hangwatch.judge.decision import Decision
from hangwatch.judge.judge import Assessment
from hangwatch.judge.verdict import Verdict
from hangwatch.observe.observer import Observer
from hangwatch.watch.cases import Case, Cases, Key
from hangwatch.watch.reporter import Reporter

# Ranks whose peers were ended also move again, but only to fail.
RECOVERY_SECONDS = 5.0


def own_copy(finding: Finding, host: str, local: Incident) -> FleetIncident:
    """The hub's account, with what only this node knows."""
    joined = finding.incident
    listed = {process.pid for process in joined.processes if process.host == host}
    own = (replace(process, host=host) for process in local.processes if process.pid not in listed)
    return replace(
        joined,
        revision=local.revision,
        host=host,
        test=local.test or joined.test,
        status=local.status,
        decision=local.decision,
        job=local.job,
        processes=(*joined.processes, *own),
        actions=local.actions,
        workers=local.workers,
        output_tail=local.output_tail,
    )


class FleetCases(Cases):
    """`awaiting` are the units that wait for a working rank elsewhere, and `stalled` those whose
    group the hub holds to be stalled. `joined` has the latest case for each shared incident."""

    def __init__(self, observer: Observer, settings: Settings, reporter: Reporter) -> None:
        super().__init__(observer, settings, reporter)
        self.awaiting: set[Key] = set()
        self.stalled: set[Key] = set()
        self.joined: dict[str, Case] = {}
        self._moving_since: dict[str, float] = {}

    def case_for(self, key: Key) -> Case | None:
        return self._open.get(key)

    def is_open(self, verdict: Verdict) -> bool:
        """A cancelled job's quiet units are recorded, but not those that only wait for work."""
        return verdict.graph.unit.key in self.awaiting or super().is_open(verdict)

    def describe(self, verdict: Verdict, base: Incident) -> Incident:
        if isinstance(verdict, JoinedVerdict) and verdict.finding.incident.improves_on(base):
            return own_copy(verdict.finding, verdict.ruling.host, super().describe(verdict, base))
        return base if base.fleet else super().describe(verdict, base)

    def open(self, verdict: Verdict, decision: Decision) -> Case:
        case = super().open(verdict, decision)
        if isinstance(verdict, JoinedVerdict):
            self.joined[case.incident.id] = case
        return case

    def decision_on(self, verdict: Verdict) -> Decision:
        if isinstance(verdict, JoinedVerdict):
            return verdict.decide(self.settings.on_stall)
        return super().decision_on(verdict)

    def hear(self, verdict: Verdict) -> bool:
        if not isinstance(verdict, JoinedVerdict):
            return super().hear(verdict)
        key, shared = verdict.graph.unit.key, verdict.finding.incident
        case, decision = self._open.get(key), verdict.decide(self.settings.on_stall)
        if case and case.acted_at is not None:
            self.joined.setdefault(shared.id, case)
            return False
        if case and case.incident.id != shared.id:
            note = f"continued as {shared.id}, which covers the other nodes too"
            self._write(self._open.pop(key), notes=(*case.incident.notes, note))
            case = None
        if case is None and (case := self.joined.get(shared.id)):
            if verdict.own is None or case.acted_at is not None:
                # What this node ended is dealt with as any other ending's aftermath.
                return decision.end and super().hear(verdict)
            self._open.pop(case.key, None)
            case.key, case.verdict, self._open[key] = key, verdict, case
            self._write(case, status="reported")
        if case is None:
            self.open(verdict, decision)
            return decision.end
        self.joined[shared.id] = case
        if shared.improves_on(case.incident):
            case.verdict, case.incident = verdict, self.describe(verdict, case.incident)
            self._decide(case, decision, is_news=True)
            return decision.end
        if not decision.end and verdict.own and verdict.ruling.state == "stalled":
            case.verdict = verdict
            if decision_text(decision) != case.incident.decision:
                self._write(case, decision=decision_text(decision))
        return super().hear(verdict)

    def _has_recovered(self, case: Case, assessment: Assessment) -> bool:
        has_moved, verdict = super()._has_recovered(case, assessment), case.verdict
        if not isinstance(verdict, JoinedVerdict):
            return has_moved
        has_failed = any(rank.exit and rank.exit.code for rank in verdict.ranks)
        if not has_moved or has_failed or not verdict.ranks:
            self._moving_since.pop(case.incident.id, None)
            return False
        if not any(rank.alive for rank in verdict.ranks):
            return True
        now = assessment.view.now
        moving_for = now - self._moving_since.setdefault(case.incident.id, now)
        return moving_for >= RECOVERY_SECONDS and case.key not in self.stalled
