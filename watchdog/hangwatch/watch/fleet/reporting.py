"""Reports a job's ranks to the hub, and weighs the job's verdicts against the hub's answers."""

import functools
import time
from collections.abc import Callable

from msgspec.structs import replace

from hangwatch.bus.hub_link import HubLink
from hangwatch.cluster.verdict import JoinedVerdict, is_only_late, own_copy, quiet_limit
from hangwatch.cluster.wire import Opened
from hangwatch.config.settings import Settings
from hangwatch.explain.decisions import decision_text
from hangwatch.judge import deadlines
from hangwatch.judge.decision import Reason, spare
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import Assessment
from hangwatch.judge.schedule import QUIET_SECONDS
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.watch import context
from hangwatch.watch.case import Key, Stall
from hangwatch.watch.cases import Cases
from hangwatch.watch.fleet.parts import (
    OwnPart,
    Sight,
    is_all_here,
    meeting_of,
    own_ranks,
    rendezvous_of,
)
from hangwatch.watch.job_reporter import JobReporter

# How long a verdict waits for a hub that answers, sees no work, and yet gives none of its own.
HUB_WAIT_SECONDS = 30.0
DEADLINE_HUB_WAIT_SECONDS = 5.0


class Fleet:
    """One watcher's dealings with the hub.

    After `weigh`, `awaiting` are the units that wait for a working rank elsewhere, and `stalled`
    those whose group the hub finds stalled.
    """

    def __init__(
        self,
        link: HubLink,
        observer: Observer,
        settings: Settings,
        reporter: JobReporter,
        cases: Cases,
        look: Callable[[Request], None],
    ) -> None:
        self.awaiting: set[Key] = set()
        self.stalled: set[Key] = set()
        self._link, self._observer, self._settings = link, observer, settings
        self._reporter, self._cases, self._look = reporter, cases, look
        self._parts: list[OwnPart] = []
        self._held_since: dict[Key, float] = {}
        self._copied: set[str] = set()

    @property
    def has_parts(self) -> bool:
        return bool(self._parts)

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
            if group and (rendezvous := rendezvous_of(view, group)):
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
                self._look(Request(stacks=unread))
            case = self._cases.open_for(sight.unit.key) if sight.unit else None
            known = case.incident if case else None
            opened = Opened(id=known.id, created_at=known.created_at) if known else None
            described = part.describe(sight, self._settings, self._observer, opened)
            if part.slot:
                self._link.update(part.slot, described)
            else:
                part.slot = self._link.enrol(described)
        return sights

    def weigh(self, assessment: Assessment, examined: set[int]) -> list[Stall]:
        """Report to the hub, and return the verdicts that stand.

        One on a shared group gets the hub's joined to it, or is dropped while a peer works.
        """
        stalls = {verdict.graph.unit.key: Stall(verdict) for verdict in assessment.verdicts}
        awaiting, stalled, held = set[Key](), set[Key](), dict[Key, float]()
        for part, sight in self._report(assessment, examined):
            assert part.slot is not None
            if sight.unit is None:
                self._copy_finding(part)
                continue
            key, own, ruling = sight.unit.key, sight.verdict, part.slot.ruling
            limit = quiet_limit(own) if own else QUIET_SECONDS
            if ruling and ruling.state == "stalled":
                stalled.add(key)
            if joined := self._joined_stall(part, sight):
                stalls[key] = joined
            elif ruling is None or ruling.state == "alone" or (own and is_only_late(own)):
                continue
            elif ruling.state != "forming" and ruling.quiet < limit:
                awaiting.add(key)
            elif own:
                held[key] = self._held_since.get(key, time.monotonic())
                wait = DEADLINE_HUB_WAIT_SECONDS if own.is_enforced else HUB_WAIT_SECONDS
                if time.monotonic() - held[key] < wait:
                    stalls.pop(key, None)
        self._held_since, self.awaiting, self.stalled = held, awaiting, stalled
        return [stall for key, stall in stalls.items() if key not in awaiting]

    def _joined_stall(self, part: OwnPart, sight: Sight) -> Stall | None:
        assert part.slot is not None and sight.unit is not None
        finding, ruling, last = part.slot.finding, part.slot.ruling, part.slot.last_ruling
        if finding is None or last is None or finding.incident.id in self._copied:
            return None
        is_current = ruling and ruling.state == "stalled" and ruling.finding == finding.token
        if finding.incident.id in self._cases.shared and not is_current:
            return None
        own = sight.verdict if sight.verdict and not is_only_late(sight.verdict) else None
        verdict = Verdict(
            own.graph if own else UnitGraph(sight.view, sight.unit),
            own.quiet_since if own else sight.progress_at,
            deadlines.stall_timeout(sight.unit, self._settings),
            own.active_at if own else {},
            own.overdue if own else None,
        )
        ruling = last if is_current else replace(last, state="joined")
        return Stall(verdict, JoinedVerdict(own, finding, ruling, part.group.live))

    def _copy_finding(self, part: OwnPart) -> None:
        """Store the hub's incident for a part of which nothing is left to watch."""
        finding, ruling = (part.slot.finding, part.slot.last_ruling) if part.slot else (None, None)
        if not finding or not ruling or finding.incident.id in {*self._copied, *self._cases.shared}:
            return
        self._copied.add(finding.incident.id)
        blank = context.blank_incident("stall", self._observer.origin.job)
        local = replace(blank, decision=decision_text(spare(Reason.NO_RANK_LEFT)))
        incident = own_copy(finding, ruling.host, local)
        self._reporter.announce(incident, self._reporter.record(incident))

    def hand_over(self, assessment: Assessment) -> None:
        """Stop watching. The link goes on reporting dead ranks, and live ones are withdrawn."""
        self._report(assessment, set())
        for part in list(self._parts):
            self._copy_finding(part)
            if part.slot and part.slot.part.has_exited:
                last = replace(part.slot.part, limit=None, deadline=None, incident=None)
                self._link.update(part.slot, last)
                part.slot.heir = functools.partial(self._copy_finding, part)
            else:
                self._withdraw(part)
        self._parts = []
