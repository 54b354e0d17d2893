"""Observes one job: snapshots of its counters, and closer looks on request."""

import functools
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from hangwatch.libraries.launchers import PORT_VARIABLE, RANK_VARIABLE, WORLD_SIZE_VARIABLE
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.linux import procfs, sockets
from hangwatch.linux.pool import Pool
from hangwatch.masking.secrets import Secrets
from hangwatch.observe.dead_threads import read_threads
from hangwatch.observe.driver import driver
from hangwatch.observe.lineage import Lineage, Member
from hangwatch.observe.model import (
    FROM_THE_HOST,
    Exit,
    FoundCall,
    Look,
    ProcessSample,
    Request,
    Resource,
    Snapshot,
    Trace,
)
from hangwatch.observe.origin import Origin
from hangwatch.observe.polling import STREAMS, trace_thread
from hangwatch.observe.privacy import is_private
from hangwatch.observe.process import ProcessReader, allow_many_descriptors
from hangwatch.observe.recorder.reading import read_recorder
from hangwatch.observe.samples import copy_threads, sample_threads
from hangwatch.observe.stack_model import Glimpse, Stack
from hangwatch.observe.stacks import read_dump, read_stack
from hangwatch.observe.strays import find_strays
from hangwatch.observe.survey import Survey
from hangwatch.observe.tracebacks import raised_at
from hangwatch.observe.variables import current_variables

STACK_DEADLINE = 5.0
NATIVE_DEADLINE = 15.0
MAX_GUESTS = 64
_PARALLEL_LOOKS = max(4, min(2 * len(os.sched_getaffinity(0)), 32))


class Observer:
    def __init__(self, lineage: Lineage, origin: Origin, secrets: Secrets | None = None) -> None:
        self.lineage, self.origin = lineage, origin
        self.readers: dict[int, ProcessReader] = {}
        self.secrets = secrets or Secrets(os.environ)
        allow_many_descriptors()
        self._table = lineage.table
        self._stdin, self._ancestors = origin.stdin, origin.ancestors
        self._guests: dict[int, Lineage] = {}
        self._exits: list[Exit] = []
        self._traces: dict[int, list[Trace]] = {}

    def refresh(self) -> None:
        """Bring the lineage up to date. Exits are kept for the next snapshot."""
        for lineage in (self.lineage, *self._guests.values()):
            for stat in lineage.refresh():
                if stat.pid in self.readers and self.readers[stat.pid].start == stat.start:
                    reader = self.readers.pop(stat.pid)
                    self._exits.append(_with_traceback(reader.read_exit(stat), reader))
                    self._traces.pop(stat.pid, None)
                    reader.close()

    def snapshot(self, guests: Collection[int] = (), *, lightly: bool = False) -> Snapshot:
        """`guests` are processes outside the job to sample too, with their descendants.
        `lightly` is for a job that is known to work, and leaves out its network traffic."""
        self._invite(guests)
        self.refresh()
        members = dict(self.lineage.members)
        for pid, lineage in self._guests.items():
            # An ancestor's other descendants have nothing to do with the job.
            visiting = [pid] if pid in self._ancestors else list(lineage.members)[:MAX_GUESTS]
            members = {p: lineage.members[p] for p in visiting if p in lineage.members} | members
        for pid in self.readers.keys() - members.keys():
            self.readers.pop(pid).close()
        exits, self._exits = tuple(self._exits), []
        return msgspec.structs.replace(self._sample(members, lightly=lightly), exits=exits)

    def pulses(self, threads: Mapping[int, Iterable[int]]) -> Snapshot | None:
        """A pulse of these threads, by pid, and a light sample of other and young processes.

        None if a process has come, gone or changed, since that takes a whole snapshot.
        """
        self.refresh()
        members, readers = self.lineage.members, self.readers
        if self._exits or members.keys() != readers.keys():
            return None
        if not all(readers[pid].has_same_outline(member.stat) for pid, member in members.items()):
            return None
        threads = {pid: tids for pid, tids in threads.items() if not readers[pid].is_young}
        felt = (readers[pid].pulse(members[pid].stat, tids) for pid, tids in threads.items())
        pulses = tuple(filter(None, felt))
        return msgspec.structs.replace(self.part(members.keys() - threads.keys()), pulses=pulses)

    def part(self, pids: Iterable[int]) -> Snapshot:
        """A light sample of these members alone. Call `pulses` first."""
        members = {pid: self.lineage.members[pid] for pid in pids}
        return msgspec.structs.replace(self._sample(members, lightly=True), is_partial=True)

    def _sample(self, members: Mapping[int, Member], *, lightly: bool) -> Snapshot:
        tcp = functools.cache(sockets.tcp_counters)
        ask_driver = functools.cache(driver.reading)
        samples, fault = [], None
        for pid, (stat, parent) in members.items():
            if pid not in self.readers:
                self.readers[pid] = ProcessReader(
                    stat,
                    is_root=pid == self.lineage.root.pid,
                    user=self.origin.job.uid,
                    secrets=self.secrets,
                )
            sample = self.readers[pid].sample(stat, parent, tcp, lightly=lightly)
            gpus = ask_driver() if "gpu" in sample.libraries else None
            fault = gpus.fault if gpus else fault
            samples.append(
                msgspec.structs.replace(
                    sample,
                    parent=parent,
                    variables={
                        name: value
                        for name, value in sample.variables.items()
                        if (name, value) != (TEST_VARIABLE, self.origin.outer_test)
                    },
                    outside=pid not in self.lineage.members,
                    frozen=procfs.is_frozen(pid) if pid == self.lineage.root.pid else sample.frozen,
                    gpus=gpus.by_pid.get(pid, ()) if gpus else (),
                )
            )
        return Snapshot(
            time=time.monotonic(),
            tick=procfs.current_tick(),
            root=self.lineage.root.pid,
            stdin=self._stdin,
            processes=tuple(samples),
            driver=fault,
        )

    def _invite(self, guests: Collection[int]) -> None:
        wanted = sorted(set(guests) - self.lineage.members.keys())[:MAX_GUESTS]
        self._guests = {pid: self._guests[pid] for pid in wanted if pid in self._guests}
        for pid in wanted:
            if pid not in self._guests and (stat := procfs.stat(pid)):
                self._guests[pid] = Lineage(stat, self._table)

    def _samples(self, pids: Collection[int]) -> list[ProcessSample]:
        readers = filter(None, map(self.readers.get, pids))
        return [reader.last for reader in readers if reader.last and not reader.is_private]

    def may_describe(self, pid: int) -> bool:
        """Asked afresh, since the process may have changed its user since it was sampled."""
        return not is_private(pid, self.origin.job.uid)

    def glimpse(self, pid: int) -> Glimpse | None:
        """None for a process that is not Python, or may not be read."""
        for sample in self._samples([pid]):
            found = self.readers[pid].stacks.glimpse(sample) if sample.python else None
            # Of a process that was dying, parts are missing.
            stat = procfs.stat(pid) if found else None
            is_whole = stat and stat.start == sample.start and stat.has_memory
            if found and is_whole and self.may_describe(pid):
                shown = self.shown_streams(pid).values()
                printed = tuple(each for each in found.printed if each.fd in shown)
                return msgspec.structs.replace(found, printed=printed)
        return None

    def shown_streams(self, pid: int) -> dict[str, int]:
        """Those that reach the job's log or pytest's report. What else is captured is its data."""
        root = self.lineage.root.pid
        logs = {procfs.link(f"/proc/{root}/fd/{fd}") for fd in STREAMS.values()}
        is_in_a_test = any(TEST_VARIABLE in sample.variables for sample in self._samples([pid]))
        targets = {name: procfs.link(f"/proc/{pid}/fd/{fd}") or "" for name, fd in STREAMS.items()}
        return {
            name: STREAMS[name]
            for name, target in targets.items()
            if target in logs or (is_in_a_test and target.endswith(" (deleted)"))
        }

    def _find_calls(
        self, request: Request, read: dict[int, Stack | None], seconds: float
    ) -> Iterator[FoundCall]:
        threads = [each for each in request.calls if self.may_describe(each[0])]
        copies = copy_threads(threads, 1, time.monotonic() + seconds, dict(request.manners))
        for sample in self._samples({*read, *(pid for pid, _ in threads)}):
            own = [copy for thread in sample.threads for copy in copies.get(thread.tid, ())]
            yield from self.readers[sample.pid].learn_calls(read.get(sample.pid), own)

    def _native_stack(self, sample: ProcessSample, seconds: float) -> Stack:
        reader = self.readers[sample.pid]
        return read_stack(
            sample,
            native=True,
            deadline=seconds,
            reader=reader.stacks,
            sleepers=reader.threads.sleepers,
        )

    def look(self, request: Request, deadline: float | None = None) -> Look:
        """`deadline` shortens the time allowed for each stack."""
        python_seconds, native_seconds = (
            min(limit, deadline or limit) for limit in (STACK_DEADLINE, NATIVE_DEADLINE)
        )
        # One at a time: a thread that shares the GIL with others reads slowly, and so more is torn.
        read = {
            sample.pid: self.readers[sample.pid].stacks.read_states(sample)
            for sample in self._samples(request.stacks)
        }
        # Before the tracer, since a thread can have only one.
        calls = tuple(self._find_calls(request, read, native_seconds))
        threads = [each for each in request.samples if self.may_describe(each[0])]
        sampled = tuple(sample_threads(threads, native_seconds))
        natives = [self._native_stack(s, native_seconds) for s in self._samples(request.native)]
        surveyed, manners = self._samples(request.survey), dict(request.manners)
        with Pool(_PARALLEL_LOOKS) as pool:
            dumps = [
                pool.submit(read_dump, sample, deadline=python_seconds)
                for sample in self._samples([pid for pid, stack in read.items() if not stack])
            ]
            traces = [
                pool.submit(
                    trace_thread,
                    pid,
                    tid,
                    [*self.shown_streams(pid)],
                    manners.get(tid, "carefully"),
                )
                for pid, tid in request.traces
                if self.may_describe(pid)
            ]
            recorders = [pool.submit(read_recorder, sample) for sample in surveyed]
        for trace in (future.result() for future in traces):
            others = [t for t in self._traces.get(trace.pid, ()) if t.tid != trace.tid]
            self._traces[trace.pid] = [*others[-7:], trace]
        survey = Survey(self._table.refresh())
        resources = [r for sample in surveyed for r in self._resources(sample, survey)]
        self._adopt_pipe_holders(resources)
        inside = {sample.pid: read_threads(sample) for sample in surveyed}
        threads_of = [found for pid, found in inside.items() if self.may_describe(pid)]
        return Look(
            request=request,
            stacks=tuple(
                stack
                for stack in (*filter(None, read.values()), *natives, *(f.result() for f in dumps))
                if stack.error or self.may_describe(stack.pid)
            ),
            samples=tuple(each for each in sampled if self.may_describe(each.pid)),
            traces=tuple(future.result() for future in traces),
            calls=calls,
            resources=tuple(resources),
            recorders=tuple(filter(None, (future.result() for future in recorders))),
            dead_threads=tuple(each for dead, _ in threads_of for each in dead),
            releasers=tuple(each for _, live in threads_of for each in live),
            outside_ranks=self._find_outside_ranks(request.absent_peers),
            strays=tuple(find_strays(self.lineage, self.origin)) if surveyed else (),
            job_ancestors=self._ancestors,
        )

    def _resources(self, sample: ProcessSample, survey: Survey) -> Iterator[Resource]:
        names: set[str] = set()
        # Any other file that a thread is stuck on may be on a dead mount, and hold us too.
        files: set[str] = set()
        for blocked in (thread.blocked for thread in sample.threads if thread.blocked):
            names.update(blocked.reads, blocked.writes)
            if blocked.path and blocked.call == "flock":
                files.add(blocked.path)
        for probe in (p for trace in self._traces.get(sample.pid, ()) for p in trace.probes):
            if probe.kind == "address":
                yield survey.address(sample.pid, probe.target)
            else:
                files.add(probe.target)
        for name in sorted(names | files):
            if name.startswith(("pipe:", "socket:", "/", FROM_THE_HOST)):
                yield survey.resource(sample.pid, name, may_touch=name in files)

    def _adopt_pipe_holders(self, resources: list[Resource]) -> None:
        """Add the daemons that left the tree unseen, which still hold the job's pipe."""
        root, members = self.lineage.root, self.lineage.members
        for pipe in resources:
            if not pipe.name.startswith("pipe:") or pipe.name == self._stdin:
                continue
            outsiders = [procfs.stat(p) for p in {*pipe.readers, *pipe.writers} - members.keys()]
            is_the_jobs = pipe.pid in members and set(pipe.readers) & members.keys()
            if not is_the_jobs or any(s and s.start < root.start for s in outsiders):
                continue
            for stat in filter(None, outsiders):
                is_kin = procfs.user_and_cgroup(stat.pid) == procfs.user_and_cgroup(pipe.pid)
                if stat.pid in pipe.writers and stat.pid not in self._ancestors and is_kin:
                    self.lineage.adopt(stat, pipe.pid)

    def _find_outside_ranks(self, peers: Collection[int]) -> tuple[int, ...]:
        """Ranks started from another shell, or under another `hangwatch run`."""
        wanted = {_rendezvous(s.uid, s.variables) for s in self._samples(peers)} - {None}
        found = []
        for pid, stat in self._table.refresh().items() if wanted else ():
            if pid in self.lineage.members or pid in self._ancestors or not stat.has_memory:
                continue
            uid = procfs.number(procfs.read(f"/proc/{pid}/status"), b"Uid")
            if any(key and key[0] == uid for key in wanted):
                variables = current_variables(pid)
                same_network = procfs.share_namespace(pid, next(iter(peers)), "net")
                if (
                    same_network
                    and RANK_VARIABLE in variables
                    and _rendezvous(uid, variables) in wanted
                ):
                    found.append(pid)
        return tuple(found)

    def close(self) -> None:
        while self.readers:
            self.readers.popitem()[1].close()


def _with_traceback(ended: Exit, reader: ProcessReader) -> Exit:
    """One that was killed printed none, so the last in its file is another process's."""
    if ended.last_error is None or (ended.code or 0) < 0:
        return ended
    frames = raised_at(procfs.decode(reader.error_tail()), ended.last_error)
    return msgspec.structs.replace(ended, raised_at=frames)


def _rendezvous(uid: int, variables: dict[str, str]) -> tuple[int, str, str | None] | None:
    port = variables.get(PORT_VARIABLE)
    return (uid, port, variables.get(WORLD_SIZE_VARIABLE)) if port else None
