"""Which processes are ranks, and with which numbers."""

import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.history import History
from hangwatch.judge.records import ProcessHistory

MAX_WORLD_SIZE = 1 << 17
LAUNCHER_COMMAND = re.compile(
    r"^(?:\S*python[\d.]* (?:-[a-zA-Z] )*)?(?:\S*/)?(?:torchrun|deepspeed|accelerate"
    r"|accelerate-launch|mpirun|mpiexec(?:\.hydra)?|orterun|prterun|srun|horovodrun)(?: |$)"
    r"|^\S+ (?:-[a-zA-Z] )*-m (?:torch\.distributed\.(?:run|launch)|deepspeed\.launcher\.\w+"
    r"|accelerate\.commands\.launch)(?: |$)"
)
TRACKER_COMMAND = re.compile(r"(?:resource|semaphore)_tracker import main|\.resource_tracker ")
_FORKSERVER_COMMAND = re.compile(r"\.forkserver import main")
_RANK_FLAG = re.compile(r" --((?:local[-_]|global[-_])?rank)[= ](\d+)(?: |$)")
# Rank, world size, and the number of ranks on this machine.
_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS", ""),
)
_RANK_LOCALS = ("global_rank", "world_rank", "rank", "local_rank")
_WORLD_LOCALS = ("world_size", "world", "nprocs")


@dataclass(frozen=True)
class Claim:
    """What a process seems to be. `source` says where its number came from."""

    rank: int | None
    source: str | None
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


def is_forkserver(process: ProcessHistory) -> bool:
    return not process.sample.forked and bool(_FORKSERVER_COMMAND.search(process.command))


def is_infrastructure(process: ProcessHistory) -> bool:
    return is_forkserver(process) or bool(TRACKER_COMMAND.search(process.command))


def communicates(process: ProcessHistory) -> bool:
    """Whether it has joined a process group, or is trying to."""
    main = process.main
    matches = (main.python_match, main.native_match) if main else ()
    waits = any(match and match[0].kind in COMMUNICATION - {Kind.DEVICE} for match in matches)
    return process.joined_group or waits


def _integer(text: str | None) -> int | None:
    is_number = text is not None and re.fullmatch(r"\d{1,6}", text.strip(), re.ASCII)
    return int(text) if text and is_number and int(text) <= MAX_WORLD_SIZE else None


def _local(
    process: ProcessHistory, names: Iterable[str], function: str | None
) -> tuple[str, int] | None:
    """From `function`, or else from the outermost call that has one of `names`."""
    for name in names:
        for number in reversed(process.numbers):
            if number.name == name and function in (None, number.function):
                return f"`{name}` in {number.function}()", number.value
    return None


def _claim(process: ProcessHistory, among_ranks: bool) -> Claim | None:
    variables = process.sample.variables
    base = Claim(
        None,
        None,
        world_size=_integer(variables.get("WORLD_SIZE")),
        host=variables.get("MASTER_ADDR"),
        port=variables.get("MASTER_PORT"),
        local_rank=variables.get("LOCAL_RANK"),
    )
    found = None
    for rank, world, local in _VARIABLES:
        # Every step of a Slurm job has SLURM_PROCID, distributed or not.
        is_meant = rank != "SLURM_PROCID" or communicates(process)
        if is_meant and (number := _integer(variables.get(rank))) is not None:
            sizes = _integer(variables.get(world)), _integer(variables.get(local))
            found = replace(
                base, rank=number, source=rank, world_size=sizes[0], local_size=sizes[1]
            )
            break
    if given := _local(process, ["world_size"], "init_process_group"):
        base = replace(base, world_size=given[1])
        found = found and replace(found, world_size=given[1])
    given = _local(process, ["rank"], "init_process_group")
    if given and not (found and found.rank == given[1]):
        return replace(found or base, rank=given[1], source=given[0])
    if found:
        return found
    if not among_ranks:
        return None
    if base.world_size is None and (world_size := _local(process, _WORLD_LOCALS, None)):
        base = replace(base, world_size=world_size[1])
    if flag := _RANK_FLAG.search(process.command):
        return replace(base, rank=int(flag[2]), source=f"--{flag[1]}")
    if given := _local(process, _RANK_LOCALS, None) or _local(process, ["i"], "_wrap"):
        return replace(base, rank=given[1], source=given[0])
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
                    claims[pid] = replace(known, rank=value, source=f"`{name}` in {function}()")
            return


def _is_launcher(history: History, process: ProcessHistory, claims: dict[int, Claim]) -> bool:
    """A parent may carry a rank's variables: its node's, or the last that it set for a child.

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
        if not is_infrastructure(p)
        and not (LAUNCHER_COMMAND.search(p.command) and not p.sample.forked)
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
