"""When a unit last did work, as opposed to polling, logging or spinning in a wait."""

from dataclasses import dataclass, field
from functools import cached_property

from hangwatch.judge import catalogue, threads
from hangwatch.judge.activity import BULK_BYTES, HEAVY, LIGHT, Activity
from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.graph import Graph
from hangwatch.judge.records import NEVER, ProcessHistory, ThreadHistory
from hangwatch.judge.scene import Scene, pytest_state
from hangwatch.judge.units import Unit
from hangwatch.judge.waits import could_be_native_wait, is_on_terminal, polled_probes

RECENT_SECONDS = 2.5
_NOISE = LIGHT - {Activity.CHILDREN, Activity.MOVED_ON}
_EVERYTHING = HEAVY | LIGHT
# A process in one of these waits is not waiting for its children.
_SELF_CONTAINED = COMMUNICATION | {
    Kind.LOCK, Kind.FILE_LOCK, Kind.LOCK_FILE, Kind.INPUT, Kind.STOPPED, Kind.EVENT, Kind.QUEUE,
    Kind.JOIN,
}  # fmt: skip


@dataclass
class Progress:
    """`at` is the last progress as far as we know, and `sure_at` the last that no stack could
    explain away. `doubted_at` is what `at` would be if a closer look confirmed every doubt."""

    at: float = NEVER
    sure_at: float = NEVER
    doubted_at: float = NEVER
    is_doubted: bool = False

    def add(self, other: "Progress") -> None:
        self.at = max(self.at, other.at)
        self.sure_at = max(self.sure_at, other.sure_at)
        self.doubted_at = max(self.doubted_at, other.doubted_at)
        self.is_doubted |= other.is_doubted


def _certainly(at: float) -> Progress:
    return Progress(at, at, at)


@dataclass
class _Excuse:
    kinds: frozenset[Activity] = field(default_factory=frozenset)
    since: float = 0.0

    def last(self, times: dict[Activity, float]) -> float:
        counted = (min(at, self.since) if kind in self.kinds else at for kind, at in times.items())
        return max(counted, default=NEVER)


def polls_in_vain(process: ProcessHistory, thread: ThreadHistory, now: float) -> bool | None:
    """Whether it reads one unchanging file, or tries one address, again and again.

    None while its traces cannot tell yet.
    """
    if not thread.traces:
        return None
    trace, probes = thread.traces[-1], polled_probes(thread)
    if not probes or trace.streamed_bytes or trace.socket_bytes >= BULK_BYTES:
        return False
    watched = now - (thread.loop.since if thread.loop else now)
    for resource in filter(None, (process.resources.get(probe.target) for probe in probes)):
        if resource.age is not None and resource.age + now - process.surveyed_at < watched:
            return False
    if all(probe.count > 1 for probe in probes):
        return True
    earlier = {probe.target for probe in thread.traces[0].probes}
    return None if len(thread.traces) == 1 else all(p.target in earlier for p in probes)


def is_napping(thread: ThreadHistory) -> bool:
    """In a loop that sleeps, as opposed to one long sleep or a library's known wait."""
    blocked = thread.sample.blocked
    row = thread.python_match[0] if thread.python_match else None
    if thread.native_match or (row and row.kind not in (Kind.POLL, Kind.LOCK_FILE, Kind.EVENT)):
        return False
    return (
        blocked is not None and blocked.timeout is not None and blocked.call in ("sleep", "futex")
    )


class Meter:
    def __init__(self, scene: Scene, unit: Unit) -> None:
        self.scene, self.unit, self.now = scene, unit, scene.now
        self._ranks = [rank for group in unit.groups for rank in group.ranks]

    def _computes(self, process: ProcessHistory) -> bool:
        times = (thread.last.get(Activity.COMPUTE, NEVER) for thread in process.threads.values())
        return max(times, default=NEVER) == self.now

    @cached_property
    def _gpus_are_idle(self) -> bool:
        live = [rank for rank in self._ranks if rank.alive]
        known = [gpu.utilisation for rank in live for gpu in rank.sample.gpus]
        is_quiet = all(self.now - rank.gpu_busy_at > RECENT_SECONDS for rank in live)
        return bool(known) and None not in known and is_quiet

    @cached_property
    def _gpu_waits_are_work(self) -> bool:
        """Ranks that all wait on their GPUs are what a healthy job looks like."""
        kinds = {self.scene.kind(rank) for rank in self._ranks}
        return kinds <= {Kind.DEVICE} and not self._gpus_are_idle

    @cached_property
    def _spinning_is_suspect(self) -> bool:
        is_one_out = not all(map(self._computes, self._ranks))
        return self._gpus_are_idle or (len(self._ranks) > 1 and is_one_out)

    def may_spin(self, process: ProcessHistory) -> bool:
        is_rank = process.pid in self.scene.group_of
        return is_rank and "gpu" in process.sample.libraries and self._spinning_is_suspect

    def _excuses(self, process: ProcessHistory, thread: ThreadHistory) -> tuple[_Excuse, _Excuse]:
        """What the thread's wait is known to explain, and what it might."""
        # NCCL's own threads spin, unnamed, for as long as their rank waits.
        owner = thread if thread.stack or process.main is None else process.main
        wait, none = self.scene.thread_wait(process, owner), _Excuse()
        if owner.line is None or owner.loop is None:
            return none, none
        is_gpu_rank = process.pid in self.scene.group_of and "gpu" in process.sample.libraries
        if wait and wait.kind in COMMUNICATION and is_gpu_rank:
            if wait.kind is Kind.DEVICE and self._gpu_waits_are_work:
                return none, none
            spins = wait.kind is Kind.DEVICE or wait.row == "nccl-setup" or owner is not thread
            if spins:
                return (
                    _Excuse(
                        frozenset({Activity.COMPUTE}) | (_NOISE if wait.restless else frozenset()),
                        owner.line.since,
                    ),
                ) * 2
        known = none
        if owner is thread and wait and wait.restless:
            known = _Excuse(_NOISE, owner.line.since)
        if self.may_spin(process) and could_be_native_wait(process, owner):
            return known, _Excuse(_EVERYTHING - {Activity.BULK}, owner.line.since)
        if owner is not thread or known.kinds:
            return known, known
        if process.sample.libraries and could_be_native_wait(process, thread):
            return none, _Excuse(_NOISE, owner.line.since)
        in_vain = polls_in_vain(process, thread, self.now)
        kinds = {Activity.READ}
        if all(probe.kind == "address" for probe in polled_probes(thread)):
            kinds |= {Activity.LIGHT_CPU, Activity.NETWORK}
        if in_vain is None:
            unsettled = _Excuse(frozenset({*kinds, Activity.WRITE}), owner.loop.since)
            return none, unsettled if is_napping(thread) else none
        if not in_vain:
            return none, none
        is_lock = wait is not None and wait.kind in (Kind.FILE_LOCK, Kind.LOCK_FILE)
        is_failing = not all(probe.succeeded for probe in polled_probes(thread))
        only_complains = is_failing and any(trace.says_it_waits for trace in thread.traces)
        if (is_lock or only_complains) and not any(trace.writes_more for trace in thread.traces):
            kinds.add(Activity.WRITE)
        polling = _Excuse(frozenset(kinds), owner.loop.since)
        return polling, polling

    def of_process(self, process: ProcessHistory, *, in_front: bool) -> Progress:
        result = _certainly(process.milestone)
        if process.pid in self.scene.group_of:
            result.add(_certainly(process.first_seen if process.alive else process.exited_at))
        working = threads.working_threads(self.scene, process) if in_front else []
        tids = {thread.sample.tid for thread in working}
        # Without stacks, a launcher's chatter with its own store must not hide its ranks.
        is_launcher = process.stack_error and self.scene.role(process) == "launcher" and self._ranks
        for tid, thread in process.threads.items():
            if thread.housekeeping or not thread.last:
                continue
            counts = tid in tids or catalogue.COLLECTIVE_THREADS.fullmatch(thread.sample.name)
            allowed = _EVERYTHING if counts else HEAVY
            if is_launcher and self.scene.is_known_launcher(process):
                allowed = HEAVY
            times = {kind: at for kind, at in thread.last.items() if kind in allowed}
            known, possible = self._excuses(process, thread)
            sure = HEAVY - ({Activity.COMPUTE} if self.may_spin(process) else set())
            result.add(
                Progress(
                    at=known.last(times),
                    sure_at=known.last({k: at for k, at in times.items() if k in sure}),
                    doubted_at=possible.last(times),
                    is_doubted=bool(possible.kinds & times.keys()),
                )
            )
        if self._counts_gpu_work:
            result.add(_certainly(process.gpu_busy_at))
        if self._is_held(process) or (
            self.scene.kind(process) is Kind.DEVICE and self._gpu_waits_are_work
        ):
            result.add(Progress(self.now, NEVER, self.now))
        return result

    @cached_property
    def _counts_gpu_work(self) -> bool:
        """A collective's kernel keeps a GPU busy for as long as it waits."""
        return not any(self.scene.kind(rank) in COMMUNICATION for rank in self._ranks)

    def _is_held(self, process: ProcessHistory) -> bool:
        """By a debugger that a person can be using."""
        wait, state = self.scene.wait(process), pytest_state(process)
        at_prompt = wait is not None and wait.row == "pdb" and is_on_terminal(wait)
        in_debugger = (
            self.scene.thread_wait(process, t)
            for t in process.threads.values()
            if t.stack or t is process.main
        )
        return (
            at_prompt
            or bool(state and state.stands_down)
            or any(w and w.kind is Kind.DEBUGGER for w in in_debugger)
        )

    @cached_property
    def is_held(self) -> bool:
        live = [rank for rank in self._ranks if rank.alive]
        all_stopped = len(live) > 1 and all(rank.sample.state == "T" for rank in live)
        return all_stopped or any(map(self._is_held, self.unit.live))

    def _may_wait_for_children(self, process: ProcessHistory) -> bool:
        waits = (
            self.scene.thread_wait(process, t) for t in threads.working_threads(self.scene, process)
        )
        return not process.alive or any(w is None or w.kind not in _SELF_CONTAINED for w in waits)

    @cached_property
    def _in_front(self) -> set[int]:
        """The processes that do the unit's work, or that those may be waiting for."""
        ranks = [rank for rank in self._ranks if rank.alive]
        kinds = {self.scene.kind(rank) for rank in ranks}
        is_among_ranks = bool(kinds & COMMUNICATION) and kinds != {Kind.STORE}
        if is_among_ranks and not any(map(self._may_wait_for_children, ranks)):
            return {rank.pid for rank in ranks}
        history, members = self.scene.history, {member.pid for member in self.unit.members}
        tops = [
            m for m in self.unit.members if not (p := history.parent(m)) or p.pid not in members
        ]
        found = {process.pid: process for process in (*tops, *ranks)}
        for process in (pending := list(found.values())):
            wait = self.scene.wait(process)
            children = history.children(process) if self._may_wait_for_children(process) else []
            named = [c for c in children if wait and c.alive and c.sample.inner_pid == wait.child]
            for child in named if named and not self._is_vague(named[0]) else children:
                if child.pid not in found:
                    found[child.pid] = child
                    pending.append(child)
        return set(found)

    def _is_vague(self, process: ProcessHistory) -> bool:
        """It may be waiting for a sibling, by a file or a socket."""
        return self._may_wait_for_children(process) or self.scene.kind(process) is Kind.STORE

    @cached_property
    def by_process(self) -> dict[int, Progress]:
        return {
            m.pid: self.of_process(m, in_front=m.pid in self._in_front) for m in self.unit.members
        }

    def of_members(self) -> Progress:
        total = _certainly(max(root.first_seen for root in self.unit.roots))
        for progress in self.by_process.values():
            total.add(progress)
        if self.is_held:
            total.add(Progress(self.now, NEVER, self.now))
        return total

    def _fixture_builders(self, graph: Graph) -> list[ProcessHistory]:
        """xdist workers share a session fixture by having one build it while the others poll."""
        own = self.unit.roots[0]
        is_polling = any(n.wait and n.wait.kind is Kind.POLL for n in graph.end_nodes)
        if not (self.unit.kind == "test" and is_polling and own.is_in_setup):
            return []
        return [
            other
            for other in self.scene.history.live()
            if other is not own and self.scene.pytest_roles.get(other.pid) == "worker"
            if other.is_in_setup and other.stage_since <= own.stage_since + 2 * RECENT_SECONDS
        ]

    def of_dependencies(self, graph: Graph) -> Progress:
        """Work done outside the unit, or out of its sight, by whoever it waits for."""
        history, total = self.scene.history, Progress()
        by_chance = {
            target.pid
            for node in graph.nodes.values()
            if node.wait and node.wait.kind not in (Kind.FILE_LOCK, Kind.LOCK_FILE, Kind.PIPE)
            for target in node.targets
        }
        for node in graph.nodes.values():
            process = node.process
            # A daemon also serves others, so only real work there can be for us.
            is_daemon = (
                process.sample.outside
                and process.pid not in self.scene.claims
                and (process.pid in by_chance or process.pid in history.job_ancestors)
            )
            is_own = process.pid in self.by_process
            for member in [process] if is_own else history.subtree([process]):
                if member.pid not in self._in_front:
                    total.add(self.of_process(member, in_front=not is_daemon))
        is_open = any(
            node.link.anyone
            for node in graph.end_nodes
            if self.unit.kind == "group" or node.cause == "stale-lock"
        )
        if is_open or (self.unit.kind == "group" and not graph.ranks):
            for process in history.live():
                if process.pid not in self.by_process and not process.sample.outside:
                    total.add(self.of_process(process, in_front=True))
        for builder in self._fixture_builders(graph):
            for member in history.subtree([builder]):
                total.add(self.of_process(member, in_front=True))
        for pid in suppliers(graph):
            if supplier := history.processes.get(pid):
                for member in history.subtree([supplier]):
                    total.add(self.of_process(member, in_front=False))
        return total


def suppliers(graph: Graph) -> list[int]:
    """An earlier command of a pipeline, whose output the job reads as its input."""
    history = graph.scene.history
    pipes = (
        node.process.resources.get(history.stdin or "")
        for node in graph.end_nodes
        if node.cause == "input-wait"
    )
    return [
        pid
        for pipe in pipes
        if pipe and pipe.name.startswith("pipe:")
        for pid in pipe.writers
        if pid not in history.job_ancestors
    ]
