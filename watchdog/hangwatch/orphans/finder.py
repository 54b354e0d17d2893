"""Searches a whole machine: reads the ties that the proof needs, and keeps them for a while."""

import functools
import time
from collections.abc import Mapping
from typing import NamedTuple

from hangwatch.linux.timed_reader import TimedReader
from hangwatch.observe.survey import Survey
from hangwatch.orphans import proof
from hangwatch.orphans.model import Identity, Machine, Orphan, Predicate, Resident, Ties
from hangwatch.orphans.reasons import OrphanReason
from hangwatch.orphans.ties import read_ties

# A feeder's exit shows at once. That it has only closed its pipe shows after this long.
TIES_SECONDS = 60.0


class Search(NamedTuple):
    """`undecided` are suspects whose ties could not be read yet, and `tied` the pids of those
    that their parent still owns."""

    orphans: list[Orphan]
    undecided: list[Resident]
    tied: set[int]


class Finder:
    def __init__(self, reader: TimedReader) -> None:
        self._reader = reader
        self._ties: dict[tuple[object, ...], tuple[float, Ties]] = {}

    def forget(self, processes: set[Identity]) -> None:
        self._ties = {key: kept for key, kept in self._ties.items() if key[0] not in processes}

    def find(
        self,
        machine: Machine,
        in_scope: Predicate,
        is_kept: Predicate,
        condemned: Mapping[Identity, OrphanReason] | None = None,
    ) -> Search:
        now, known, self._ties = time.monotonic(), self._ties, {}
        survey = functools.cache(lambda: Survey(machine.residents))
        ties, undecided = {}, []
        for process in proof.suspects(machine, in_scope):
            key = (process.identity, process.ppid, process.kind)
            read_at, found = known.get(key, (now, None))
            is_final = found is not None and (found.to_parent or found.is_no_worker)
            if found is None or not (is_final or now - read_at < TIES_SECONDS):
                read_at = now
                found = self._reader.call(key, functools.partial(read_ties, process, survey()))
            if found is None:
                undecided.append(process)
            else:
                self._ties[key], ties[process.pid] = (read_at, found), found
        orphans = proof.prove(
            machine, ties, in_scope=in_scope, is_kept=is_kept, condemned=condemned
        )
        return Search(orphans, undecided, {pid for pid, own in ties.items() if own.to_parent})
