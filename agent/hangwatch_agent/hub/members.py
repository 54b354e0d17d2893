"""What the hub remembers of one node's part of a group. Times are on the hub's clock."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from hangwatch.cluster.wire import Evidence, Finding, Part, Ruling

SILENCE_SECONDS = 10.0
# A watcher can spend a while on native stacks. Beyond this, it is stuck itself.
UNOBSERVED_SECONDS = 60.0
# Ranks may have two watchers, such as `run` and the agent. One speaks for them at a time.
_TAKEOVER_SECONDS = 3.0


@dataclass(eq=False)
class Member:
    """`label` is its host's name, made unique within its group where pids would clash."""

    part: Part
    host: str = ""
    label: str = ""
    route: bytes = b""
    heard_at: float = -math.inf
    observed_at: float = -math.inf
    started_at: float = math.inf
    filled_at: float = math.inf
    evidence: Evidence | None = None
    edition: str | None = None
    evidence_at: float = 0.0
    finding: Finding | None = None
    stalled_at: float = -math.inf
    ruling: Ruling | None = None

    def take_report(self, part: Part, host: str, route: bytes, now: float) -> None:
        if route != self.route and now - self.heard_at < _TAKEOVER_SECONDS and not part.has_exited:
            return
        self.part, self.host, self.route = replace(part, evidence=None), host, route
        self.heard_at, self.observed_at = now, now - part.age
        # Time on the way only ever makes a start seem later.
        self.started_at = min(self.started_at, self.observed_at - part.started)
        if part.filled is not None:
            self.filled_at = min(self.filled_at, self.observed_at - part.filled)
        if part.evidence and {state.rank for state in part.evidence.ranks} == part.ranks.keys():
            self.evidence, self.edition = part.evidence, part.edition
            self.evidence_at = self.observed_at
        elif part.edition != self.edition:
            self.evidence = self.edition = None

    def is_silent(self, now: float) -> bool:
        """Whether its reports have stopped. A node whose ranks have exited owes none."""
        is_gone = now - self.heard_at > SILENCE_SECONDS
        return not self.part.has_exited and (is_gone or now - self.observed_at > UNOBSERVED_SECONDS)

    def is_live(self, now: float) -> bool:
        return not (self.part.has_exited or self.is_silent(now))

    def quiet(self, now: float) -> float:
        """Seconds without work. Time since the last report counts only if it is not live."""
        return self.part.quiet + (0.0 if self.is_live(now) else now - self.observed_at)

    def left_at(self, now: float) -> float:
        if self.part.has_exited:
            return self.observed_at - self.part.quiet
        return self.observed_at if self.is_silent(now) else math.inf
