"""A watcher that reports its ranks to the hub, and weighs its own verdicts against the answers."""

import functools
import time

from msgspec.structs import replace

from hangwatch.bus.hub_link import HubLink
from hangwatch.cluster.verdict import JoinedVerdict, is_only_late, quiet_limit
from hangwatch.cluster.wire import Opened
from hangwatch.config.settings import Settings
from hangwatch.incident.model import Action
from hangwatch.judge import deadlines
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import Assessment
from hangwatch.judge.schedule import QUIET_SECONDS
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.origin import Origin
from hangwatch.watch import context
from hangwatch.watch.cases import Key
from hangwatch.watch.fleet_cases import FleetCases, own_copy
from hangwatch.watch.fleet_parts import (
    OwnPart,
    Sight,
    is_all_here,
    meeting_of,
    own_ranks,
    rendezvous_of,
)
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.watcher import Watcher

# How long a verdict waits for a hub that answers, sees no work, and yet gives none of its own.
PATIENCE_SECONDS = 30.0
DEADLINE_PATIENCE_SECONDS = 5.0


class FleetWatcher(Watcher):
    cases: FleetCases

    def __init__(
        self,
        lineage: Lineage,
        origin: Origin,
        settings: Settings,
        reporter: Reporter,
        ledger: str | None,
        link: HubLink,
    ) -> None:
        super().__init__(lineage, origin, settings, reporter, ledger)
        self.cases = FleetCases(self.observer, settings, reporter)
        self._link = link
        self._parts: list[OwnPart] = []
        self._held_since: dict[Key, float] = {}
        self._copied: set[str] = set()

    def assess(self, patience: float | None = None, deadline: float | None = None) -> set[int]:
        examined = super().assess(patience, deadline)
        assert self.assessment is not None
        # A short look with another patience says nothing that the other nodes could rely on.
        if patience is None:
            self._weigh(self.assessment, self._report(self.assessment, examined))
        return examined

    def _follow_groups(self, view: JobView) -> None:
        self._parts = [part for part in self._parts if not (part.slot and part.slot.is_withdrawn)]
        for whole in view.groups:
            known = next((p for p in self._parts if set(p.group.live) & set(whole.live)), None)
            group = own_ranks(whole)
            if known and group and known.meeting == meeting_of(group):
                known.group = group
                continue
            if known and (group or is_all_here(whole)):
                self._withdraw(known)
            if group and (rendezvous := rendezvous_of(group)):
                self._parts.append(OwnPart(view, group, rendezvous))

    def _withdraw(self, part: OwnPart) -> None:
        self._parts.remove(part)
        if part.slot:
            part.slot.is_withdrawn = True

    def _report(self, assessment: Assessment, examined: set[int]) -> list[tuple[OwnPart, Sight]]:
        self._follow_groups(assessment.view)
        sights = [(part, part.sight(assessment, examined)) for part in self._parts]
        for part, sight in sights:
            halted = part.group.live if part.is_halted else []
            if unread := tuple(rank.pid for rank in halted if rank.has_moved):
                self.look(Request(stacks=unread))
            case = self.cases.case_for(sight.unit.key) if sight.unit else None
            known = case.incident if case else None
            opened = Opened(id=known.id, created_at=known.created_at) if known else None
            described = part.describe(sight, self.settings, self.observer, opened)
            if part.slot:
                self._link.update(part.slot, described)
            else:
                part.slot = self._link.enrol(described)
        return sights

    def _weigh(self, assessment: Assessment, sights: list[tuple[OwnPart, Sight]]) -> None:
        """Replace each verdict on a shared group by the hub's, or by none while a peer works."""
        verdicts = {verdict.graph.unit.key: verdict for verdict in assessment.verdicts}
        awaiting, stalled, held = set[Key](), set[Key](), dict[Key, float]()
        for part, sight in sights:
            assert part.slot is not None
            if sight.unit is None:
                self._copy_finding(part)
                continue
            key, own, ruling = sight.unit.key, sight.verdict, part.slot.ruling
            limit = quiet_limit(own) if own else QUIET_SECONDS
            if ruling and ruling.state == "stalled":
                stalled.add(key)
            if joined := self._joined_verdict(part, sight):
                verdicts[key] = joined
            elif ruling is None or ruling.state == "alone" or (own and is_only_late(own)):
                continue
            elif ruling.state != "forming" and ruling.quiet < limit:
                awaiting.add(key)
            elif own:
                held[key] = self._held_since.get(key, time.monotonic())
                patience = DEADLINE_PATIENCE_SECONDS if own.is_enforced else PATIENCE_SECONDS
                if time.monotonic() - held[key] < patience:
                    verdicts.pop(key, None)
        self._held_since, self.cases.awaiting, self.cases.stalled = held, awaiting, stalled
        assessment.verdicts = [verdict for key, verdict in verdicts.items() if key not in awaiting]

    def _joined_verdict(self, part: OwnPart, sight: Sight) -> JoinedVerdict | None:
        assert part.slot is not None and sight.unit is not None
        finding, ruling, last = part.slot.finding, part.slot.ruling, part.slot.last_ruling
        if finding is None or last is None or finding.incident.id in self._copied:
            return None
        is_current = ruling and ruling.state == "stalled" and ruling.finding == finding.token
        if finding.incident.id in self.cases.joined and not is_current:
            return None
        own = sight.verdict if sight.verdict and not is_only_late(sight.verdict) else None
        return JoinedVerdict(
            own.graph if own else UnitGraph(sight.view, sight.unit),
            own.quiet_since if own else sight.progress_at,
            deadlines.stall_timeout(sight.unit, self.settings),
            own.active_at if own else {},
            own.overdue if own else None,
            own=own,
            finding=finding,
            ruling=last if is_current else replace(last, state="joined"),
            ranks=part.group.live,
        )

    def _copy_finding(self, part: OwnPart) -> None:
        """For a part of which nothing is left to watch."""
        finding, ruling = (part.slot.finding, part.slot.last_ruling) if part.slot else (None, None)
        if not finding or not ruling or finding.incident.id in {*self._copied, *self.cases.joined}:
            return
        self._copied.add(finding.incident.id)
        blank = context.blank_incident("stall", self.observer.origin.job)
        local = replace(blank, decision="not ended: no rank is left on this node")
        incident = own_copy(finding, ruling.host, local)
        self.reporter.announce(incident, self.reporter.record(incident))

    def finish(self, cancelled: str | None = None, actions: tuple[Action, ...] = ()) -> None:
        super().finish(cancelled, actions)
        if self._parts:
            self.sample()
        self._hand_over()

    def _hand_over(self) -> None:
        """The link goes on reporting the dead. Ranks that live on unwatched fall silent."""
        if self._parts:
            self._report(self.judge.assess(), set())
        for part in list(self._parts):
            self._copy_finding(part)
            if part.slot and part.slot.part.has_exited:
                last = replace(part.slot.part, limit=None, deadline=None, incident=None)
                self._link.update(part.slot, last)
                part.slot.heir = functools.partial(self._copy_finding, part)
            else:
                self._withdraw(part)
        self._parts = []

    def close(self) -> None:
        self._hand_over()
        super().close()
