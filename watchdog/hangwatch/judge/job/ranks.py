"""Which processes are ranks, and with which numbers."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hangwatch.judge.history import History
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.stacks import Number
from hangwatch.libraries.launchers import (
    HOST_VARIABLE,
    LOCAL_RANK_VARIABLE,
    PORT_VARIABLE,
    WORLD_SIZE_VARIABLE,
)
from hangwatch.libraries.matching import rank_variables
from hangwatch.libraries.rules import COMMUNICATION, Kind, Program
from hangwatch.libraries.torch import JOINING_CALL

MAX_WORLD_SIZE = 1 << 17
_RANK_FLAG = re.compile(r" --((?:local[-_]|global[-_])?rank)[= ](\d+)(?: |$)")
_RANK_LOCALS = ("global_rank", "world_rank", "rank", "local_rank")
_WORLD_LOCALS = ("world_size", "world", "nprocs")


class Source(NamedTuple):
    """Where a rank's number came from. `function` is the one that has the local."""

    kind: Literal["variable", "flag", "local", "elimination"]
    name: str = ""
    function: str = ""


@dataclass(frozen=True)
class Claim:
    """The rank that a process takes itself for, and where it expects to meet the others."""

    rank: int | None
    source: Source | None
    world_size: int | None = None
    local_size: int | None = None
    host: str | None = None
    port: str | None = None
    local_rank: str | None = None

    @property
    def address(self) -> str | None:
        return f"{self.host or 'localhost'}:{self.port}" if self.port else None

    @property
    def machine(self) -> str | None:
        """The host, or None for any spelling of loopback."""
        try:
            address = ipaddress.ip_address((self.host or "::1").strip("[]"))
        except ValueError:
            return None if self.host == "localhost" else self.host
        return None if address.is_loopback or address.is_unspecified else self.host

    @property
    def identity(self) -> object:
        return self.rank, self.world_size, self.port, self.local_rank


def communicates(process: ProcessHistory) -> bool:
    """Whether it has joined a process group, or is trying to."""
    main = process.main
    matches = (main.python_match, main.native_match) if main else ()
    waits = any(match and match.rule.kind in COMMUNICATION - {Kind.DEVICE} for match in matches)
    return process.joined_group or waits


def _integer(text: str | None) -> int | None:
    is_number = text is not None and re.fullmatch(r"\d{1,6}", text.strip(), re.ASCII)
    return int(text) if text and is_number and int(text) <= MAX_WORLD_SIZE else None


def _local(process: ProcessHistory, names: Iterable[str], function: str | None) -> Number | None:
    """From `function`, or else from the outermost call that has one of `names`."""
    for name in names:
        for number in reversed(process.numbers):
            if number.name == name and function in (None, number.function):
                return number
    return None


def _numbered_by(claim: Claim, number: Number) -> Claim:
    return replace(claim, rank=number.value, source=Source("local", number.name, number.function))


def _from_variables(process: ProcessHistory, base: Claim) -> Claim | None:
    variables = process.sample.variables
    for names in rank_variables():
        rank = _integer(variables.get(names.rank))
        if rank is not None and (not names.needs_group or communicates(process)):
            return replace(
                base,
                rank=rank,
                source=Source("variable", names.rank),
                world_size=_integer(variables.get(names.world_size)),
                local_size=_integer(variables.get(names.local_size or "")),
            )
    return None


def _claim(process: ProcessHistory, among_ranks: bool) -> Claim | None:
    variables = process.sample.variables
    base = Claim(
        None,
        None,
        world_size=_integer(variables.get(WORLD_SIZE_VARIABLE)),
        host=variables.get(HOST_VARIABLE),
        port=variables.get(PORT_VARIABLE),
        local_rank=variables.get(LOCAL_RANK_VARIABLE),
    )
    found = _from_variables(process, base)
    if given := _local(process, ["world_size"], JOINING_CALL):
        base = replace(base, world_size=given.value)
        found = found and replace(found, world_size=given.value)
    given = _local(process, ["rank"], JOINING_CALL)
    if given and not (found and found.rank == given.value):
        return _numbered_by(found or base, given)
    if found or not among_ranks:
        return found
    if base.world_size is None and (world_size := _local(process, _WORLD_LOCALS, None)):
        base = replace(base, world_size=world_size.value)
    if flag := _RANK_FLAG.search(process.command):
        return replace(base, rank=int(flag[2]), source=Source("flag", flag[1]))
    indexes = (number for number in reversed(process.numbers) if number.is_index)
    if given := _local(process, _RANK_LOCALS, None) or next(indexes, None):
        return _numbered_by(base, given)
    return base if communicates(process) else None


def _number_by_argument(siblings: list[ProcessHistory], claims: dict[int, Claim]) -> None:
    """Siblings that run one function with the arguments 0, 1, 2... are numbered by it."""
    values: defaultdict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for process in siblings:
        for number in reversed(process.numbers):
            if number.user:
                values[number.function, number.name].setdefault(process.pid, number.value)
    unnumbered = {p.pid for p in siblings if p.pid in claims and claims[p.pid].rank is None}
    for (function, name), by_pid in values.items():
        agrees = all(claims[p].rank in (None, n) for p, n in by_pid.items() if p in claims)
        distinct = len(set(by_pid.values())) == len(by_pid) > 1
        if (
            agrees
            and distinct
            and max(by_pid.values()) < len(siblings)
            and unnumbered <= by_pid.keys()
        ):
            for pid, value in by_pid.items():
                if pid not in claims or claims[pid].rank is None:
                    known = claims.get(pid, Claim(None, None))
                    claims[pid] = replace(known, rank=value, source=Source("local", name, function))
            return


def _is_launcher(history: History, process: ProcessHistory, claims: dict[int, Claim]) -> bool:
    """Whether it only carries a rank's variables: its node's, or those it last set for a child.

    It is a rank itself only as rank 0 that has started the others.
    """
    own = claims[process.pid]
    below = [claims[p.pid] for p in history.subtree([process])[1:] if p.pid in claims]
    others = [claim for claim in below if claim.identity != own.identity]
    if communicates(process) or not others:
        return False
    return own.rank != 0 or any(claim.rank == 0 for claim in others)


def find_ranks(history: History) -> dict[int, Claim]:
    """Children inherit a rank's variables, so one process is chosen from each such family."""
    processes = [
        p
        for p in history.processes.values()
        if not (p.is_infrastructure or p.hangwatch_command)
        and p.program is not Program.LAUNCHER
        and (p.sample.python or p.alive)
    ]
    by_parent: defaultdict[int, list[ProcessHistory]] = defaultdict(list)
    for process in processes:
        by_parent[process.sample.parent].append(process)
    claims: dict[int, Claim] = {}
    for siblings in by_parent.values():
        among_ranks = any(map(communicates, siblings))
        claims |= {p.pid: claim for p in siblings if (claim := _claim(p, among_ranks))}
        if among_ranks:
            _number_by_argument([p for p in siblings if p.sample.python], claims)
    ranks: dict[int, Claim] = {}
    for process in (p for p in processes if p.pid in claims):
        claim = claims[process.pid]
        is_inherited = any(
            a.pid in ranks and ranks[a.pid].identity == claim.identity
            for a in history.ancestors(process)
        )
        if communicates(process):
            ranks[process.pid] = claim
        elif not is_inherited and not _is_launcher(history, process, claims):
            heirs = [
                p
                for p in history.subtree([process])[1:]
                if p.pid in claims and claims[p.pid].identity == claim.identity
            ]
            is_wrapper = not process.sample.python and any(p.sample.python for p in heirs)
            is_alone = process.pid == history.root and not process.sample.libraries
            if not (is_wrapper or is_alone or any(map(communicates, heirs))):
                ranks[process.pid] = claim
    return ranks
