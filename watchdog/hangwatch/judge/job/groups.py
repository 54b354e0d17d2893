"""Which ranks belong together, and who is missing from each group."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from hangwatch.judge.history import History
from hangwatch.judge.job.ranks import Claim, Source
from hangwatch.judge.records import ProcessHistory
from hangwatch.libraries.launchers import NODE_COUNT_VARIABLE, RANK_VARIABLE
from hangwatch.libraries.matching import program_of
from hangwatch.libraries.rules import Kind, Program

# A sibling that died this long before the first live rank appeared is from an earlier round.
_SAME_ROUND_SECONDS = 30.0


@dataclass(frozen=True)
class Group:
    """`ranks` includes dead ones. `unnumbered` are siblings that may be the `missing` ranks."""

    launcher: ProcessHistory | None
    ranks: list[ProcessHistory]
    claims: dict[int, Claim]
    missing: list[int] = field(default_factory=list)
    unnumbered: list[ProcessHistory] = field(default_factory=list)

    @property
    def live(self) -> list[ProcessHistory]:
        return [rank for rank in self.ranks if rank.alive]

    @property
    def name(self) -> str:
        addresses = Counter(filter(None, (claim.address for claim in self.claims.values())))
        owner = self.launcher or self.ranks[0]
        return min(addresses, key=lambda a: (-addresses[a], a)) if addresses else f"pid {owner.pid}"

    @property
    def world_size(self) -> int | None:
        sizes = Counter(filter(None, (claim.world_size for claim in self.claims.values())))
        return min(sizes, key=lambda size: (-sizes[size], size)) if sizes else None

    @property
    def may_span_machines(self) -> bool:
        """Whether the missing ranks may be running where we cannot see them."""
        if not self.missing:
            return False
        local_sizes = {claim.local_size for claim in self.claims.values()} - {None}
        if local_sizes:
            return local_sizes != {self.world_size}
        nodes = {rank.sample.variables.get(NODE_COUNT_VARIABLE, "1") for rank in self.ranks}
        return nodes != {"1"} or any(claim.machine for claim in self.claims.values())

    def by_number(self, number: int | None) -> ProcessHistory | None:
        return next((r for r in self.ranks if self.claims[r.pid].rank == number), None)


def launcher_of(history: History, rank: ProcessHistory) -> ProcessHistory | None:
    """The nearest ancestor that is neither a fork server nor a wrapper for this rank alone."""
    own = rank.sample.variables.get(RANK_VARIABLE)
    for ancestor in history.ancestors(rank):
        is_wrapper = (
            (ancestor.hangwatch_command or not ancestor.sample.python)
            and own
            and ancestor.sample.variables.get(RANK_VARIABLE) == own
        )
        if not (ancestor.is_fork_server or is_wrapper):
            return ancestor
    return None


def _numbers_clash(ranks: list[ProcessHistory], claims: dict[int, Claim]) -> bool:
    numbers = [claims[r.pid].rank for r in ranks if r.alive and claims[r.pid].rank is not None]
    return len(numbers) != len(set(numbers))


def _partition(history: History, claims: dict[int, Claim]) -> list[list[ProcessHistory]]:
    """Group ranks by launcher first, since they may disagree on the address, then by address."""
    by_launcher: defaultdict[int, list[ProcessHistory]] = defaultdict(list)
    for pid in claims:
        launcher = launcher_of(history, rank := history.processes[pid])
        # Rank 0 may have started the others.
        is_own_launcher = any(child.pid in claims for child in history.children(rank))
        by_launcher[pid if is_own_launcher or not launcher else launcher.pid].append(rank)
    parts: list[list[ProcessHistory]] = []
    for ranks in by_launcher.values():
        if not _numbers_clash(ranks, claims):
            parts.append(ranks)
            continue
        by_port: defaultdict[str | None, list[ProcessHistory]] = defaultdict(list)
        for rank in ranks:
            by_port[claims[rank.pid].port].append(rank)
        parts += by_port.values()
    merged: list[list[ProcessHistory]] = []
    for part in (part for part in parts if any(rank.alive for rank in part)):
        meeting = {(claims[r.pid].port, claims[r.pid].world_size) for r in part if r.alive}
        for other in merged:
            shared = meeting & {(claims[r.pid].port, claims[r.pid].world_size) for r in other}
            if any(port for port, _ in shared) and not _numbers_clash(part + other, claims):
                other.extend(part)
                break
        else:
            merged.append(part)
    return merged


def _same_round(dead: ProcessHistory, live: list[ProcessHistory]) -> bool:
    first = min(rank.first_seen for rank in live)
    is_recent = dead.exited_at >= first or (
        dead.exited_at >= first - _SAME_ROUND_SECONDS
        and dead.exit is not None
        and dead.exit.code != 0
    )
    return is_recent and dead.test in {rank.test for rank in live}


def _build(history: History, ranks: list[ProcessHistory], claims: dict[int, Claim]) -> Group:
    live = [rank for rank in ranks if rank.alive]
    taken = {claims[rank.pid].rank for rank in live} - {None}
    members = list(live)
    for dead in sorted((r for r in ranks if not r.alive), key=lambda r: -r.exited_at):
        if claims[dead.pid].rank not in taken and _same_round(dead, live):
            members.append(dead)
            taken |= {claims[dead.pid].rank} - {None}
    members.sort(key=lambda rank: (claims[rank.pid].rank is None, claims[rank.pid].rank or 0))
    first = min(
        (r for r in live if not r.sample.outside), key=lambda r: r.sample.start, default=live[0]
    )
    group = Group(launcher_of(history, first), members, {r.pid: claims[r.pid] for r in members})
    blank = [rank for rank in members if claims[rank.pid].rank is None]
    parents = {rank.sample.parent: history.parent(rank) for rank in live}
    siblings = [
        child
        for parent in parents.values()
        for child in (history.children(parent) if parent and parent.pid not in claims else ())
        if child.pid not in claims and child.sample.python and not child.is_infrastructure
        if child.alive or _same_round(child, live)
        if child.sample.argv[:3] in {rank.sample.argv[:3] for rank in live} or _is_spawned(child)
    ]
    # A replacement that a pool started for a dead rank has never been one.
    siblings = [s for s in siblings if not s.alive] or [s for s in siblings if not _is_idle(s)]
    # With no world size, the numbers still run from 0 to one less than the count.
    size = group.world_size or (len(members) + len(siblings) if taken else 0)
    absent = [number for number in range(size) if number not in taken]
    if len(absent) == 1 and len(last := blank or siblings) == 1:
        known = claims.get(last[0].pid, Claim(None, None, world_size=group.world_size))
        deduced = replace(known, rank=absent[0], source=Source("elimination"))
        numbered = group.claims | {last[0].pid: deduced}
        everyone = members if blank else members + last
        in_order = sorted(everyone, key=lambda rank: numbered[rank.pid].rank or 0)
        return replace(group, ranks=in_order, claims=numbered)
    if len(absent) > len(blank) or group.world_size is None:
        is_short = group.world_size and len(absent) > len(blank) + len(siblings)
        return replace(group, missing=absent if is_short else [], unnumbered=siblings)
    return group


def _is_spawned(process: ProcessHistory) -> bool:
    return program_of(process.argv) is Program.SPAWNED_CHILD


def _is_idle(process: ProcessHistory) -> bool:
    main = process.main
    return bool(main and main.python_match and main.python_match.rule.kind is Kind.IDLE)


def find_groups(history: History, claims: dict[int, Claim]) -> list[Group]:
    return [_build(history, ranks, claims) for ranks in _partition(history, claims)]
