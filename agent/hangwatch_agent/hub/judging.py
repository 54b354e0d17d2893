"""Turns nodes' reports into rulings and findings. It does no I/O, and is given the time."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from hangwatch.bus.hub_protocol import Report
from hangwatch.cluster.wire import Finding, Opened, Ruling
from hangwatch.explain.joined import RESTARTED
from hangwatch.incident import store
from hangwatch_agent.hub.findings import gaps_in, make_finding
from hangwatch_agent.hub.joining import RankGroup, find_groups
from hangwatch_agent.hub.members import SILENCE_SECONDS, Member
from hangwatch_agent.hub.verdict import GroupVerdict

MAX_MEMBERS = 1 << 16
FORGET_SECONDS = 60.0
# A hub that has just started tells no node that it is alone: the others are still reconnecting.
WARM_UP_SECONDS = 5.0
# How long a stalled group's verdict waits for the last node's stacks.
EVIDENCE_SECONDS = 15.0
DEADLINE_EVIDENCE_SECONDS = 2.0


@dataclass
class _Stall:
    """A group that some node has held to be stalled ever `since`."""

    since: float
    finding: Finding | None = None
    basis: object = None


def _label(members: list[Member]) -> None:
    """Nodes in namespaces of one machine may share a name, and even pids."""
    taken: set[tuple[str, int]] = set()
    namesakes = Counter[str]()
    for member in sorted(members, key=lambda member: min(member.part.ranks)):
        pids = {(member.host, pid) for pid in member.part.ranks.values()}
        member.label = member.host
        if not taken.isdisjoint(pids):
            namesakes[member.host] += 1
            member.label += f"#{namesakes[member.host] + 1}"
        taken |= pids


class GroupJudge:
    """`refused` counts parts beyond the limit, and `groups` are those of the last `judge`."""

    def __init__(self, now: float, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.members: dict[str, Member] = {}
        self.groups: list[RankGroup] = []
        self.refused = 0
        self._warm_at = now + WARM_UP_SECONDS
        self._stalls: dict[str, _Stall] = {}

    def take_report(self, report: Report, route: bytes, now: float) -> None:
        for part in report.parts:
            if part.id in self.members or len(self.members) < MAX_MEMBERS:
                self.members.setdefault(part.id, Member(part)).take_report(
                    part, report.host, route, now
                )
            else:
                self.refused += 1

    def judge(self, now: float) -> list[tuple[Finding, RankGroup]]:
        """Give every member its `ruling`, and return the findings that are new."""
        earlier, self._stalls, self.groups, news = self._stalls, {}, [], []
        for group in find_groups(self.members.values(), now):
            if all(now - member.heard_at > FORGET_SECONDS for member in group.members):
                for member in group.members:
                    del self.members[member.part.id]
                continue
            self.groups.append(group)
            stall = earlier.get(key := group.members[0].part.id)
            known = stall and stall.finding
            try:
                stall = self._rule(group, stall, now)
            except Exception as error:
                # Without a ruling, its nodes judge alone. The other groups must not suffer.
                self._warn(f"judging the ranks of {group.members[0].host} failed: {error!r}")
                for member in group.members:
                    member.ruling = None
                continue
            if stall:
                self._stalls[key] = stall
                if stall.finding and stall.finding is not known:
                    news.append((stall.finding, group))
        return news

    def _rule(self, group: RankGroup, stall: _Stall | None, now: float) -> _Stall | None:
        members, is_filled = group.members, group.is_filled
        # Ranks that exit after a verdict were ended for it, so that is not progress.
        has_verdict = (stall and stall.finding) or any(
            m.finding and m.part.incident for m in members
        )
        running = [member for member in members if not member.part.has_exited]
        quiet = min(member.quiet(now) for member in (has_verdict and running) or members)
        heard = (m for m in members if now - m.heard_at <= SILENCE_SECONDS and not m.is_silent(now))
        is_due = any(m.part.limit is not None and quiet >= m.part.limit for m in heard)
        is_forming = now < self._warm_at and not is_filled
        # Launchers wait for each other after the last rank, and need a moment to see it go.
        is_over = not running and all(quiet >= (member.part.limit or 0) for member in members)
        is_alone = len(members) == 1 or is_over
        doubt = None
        if is_due and running and not (is_forming or is_alone):
            stall = stall or _Stall(now)
            doubt = self._renew_finding(group, stall, quiet, now)
        else:
            stall = None
        state = "stalled" if stall and stall.finding else "alone" if is_alone else "joined"
        for member in members:
            if is_filled:
                member.filled_at = min(member.filled_at, now)
            # A node that was cut off still gets it; a later watcher of the same ranks does not.
            has_it = member.finding and member.finding.token == member.part.finding
            if has_it and not member.part.incident and now - member.stalled_at > SILENCE_SECONDS:
                member.finding = None
            member.ruling = Ruling(
                part=member.part.id,
                state="forming" if is_forming else state,
                quiet=quiet,
                is_filled=is_filled,
                doubt=doubt,
                host=member.label,
                finding=member.finding.token if member.finding else None,
                edition=member.edition,
            )
        return stall

    def _renew_finding(
        self, group: RankGroup, stall: _Stall, quiet: float, now: float
    ) -> str | None:
        """Make or renew the finding. Returns why it should not be acted on."""
        members = group.members
        silent = [member for member in members if member.is_silent(now)]
        unread = [m for m in members if m.evidence is None and not m.is_silent(now)]
        has_deadline = any(member.part.deadline for member in members)
        longest_wait = DEADLINE_EVIDENCE_SECONDS if has_deadline else EVIDENCE_SECONDS
        if unread and stall.finding is None and now - stall.since < longest_wait:
            return None
        span = stall.finding.incident.fleet if stall.finding else None
        basis = len(members), silent, unread
        if span is None or (span.unknown and basis != stall.basis):
            _label(members)
            stall.basis = basis
            stall.finding = make_finding(
                GroupVerdict(group, now), self._identity(group, stall), quiet
            )
        for member in members:
            member.finding, member.stalled_at = stall.finding, now
            member.label = member.label or member.host
        # A declared deadline holds however busy the ranks are, so it needs nobody's stacks.
        gaps = gaps_in(silent, [] if has_deadline else unread, group.missing())
        if group.has_rival:
            gaps.append(RESTARTED)
        return "; ".join(gaps) or None

    def _identity(self, group: RankGroup, stall: _Stall) -> Opened:
        """An incident that a node has open goes on, also under a hub that has restarted."""
        if stall.finding:
            known = stall.finding.incident
            return Opened(id=known.id, created_at=known.created_at)
        votes = Counter(filter(None, (member.part.incident for member in group.members)))
        if votes:
            return min(votes, key=lambda opened: (-votes[opened], opened))
        identifier, created_at = store.new_identity()
        return Opened(id=identifier, created_at=created_at)
