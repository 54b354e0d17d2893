"""What must hold for the judge, whatever the recording."""

import random

import msgspec
from hypothesis import given, settings, strategies

from benchmarks.accuracy.harness import Case, all_names
from hangwatch.judge.waits.sinks import closed_sets
from hangwatch.observe.model import Look, ProcessSample, Snapshot, ThreadSample
from tests.judge.replay import first_verdict, load, replace

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
HUNG = [name for name in all_names() if name.startswith("hung/")]
_IDS = {
    "pid", "ppid", "parent", "root", "inner_pid", "tid", "inner_tid", "child", "joins",
    "readers", "writers", "lockers", "stacks", "native", "traces", "survey", "job_ancestors",
    "absent_peers", "outside_ranks", "samples",
}  # fmt: skip
_UNORDERED = {"processes", "exits", "resources", "stacks", "readers", "writers", "lockers"}


def renumbered(value, numbers, shuffle, key=None):
    if isinstance(value, dict):
        return {k: renumbered(v, numbers, shuffle, k) for k, v in value.items()}
    if isinstance(value, list | tuple):
        items = [renumbered(item, numbers, shuffle, key) for item in value]
        if key in _UNORDERED:
            shuffle(items)
        return items
    return numbers(value) if key in _IDS and type(value) is int else value


@seeded
@given(strategies.sampled_from(HUNG), strategies.integers(1, 65536), strategies.integers())
def test_the_verdict_does_not_depend_on_pids_or_listing_order(name, factor, seed):
    def number(pid):
        return pid * factor % 4_194_319  # A prime above every pid, so no two become one.

    recording = load(name)
    plain = msgspec.to_builtins(recording.observations)
    changed = msgspec.convert(
        renumbered(plain, number, random.Random(seed).shuffle), list[Snapshot | Look]
    )
    expected = first_verdict(recording.observations, recording.settings)
    verdict = first_verdict(changed, recording.settings)
    assert (verdict.cause, verdict.graph.unit.test) == (expected.cause, expected.graph.unit.test)
    assert set(verdict.culprits) == {(pid and number(pid), rank) for pid, rank in expected.culprits}


def with_worker(snapshot, parent, share):
    if not (owner := next((p for p in snapshot.processes if p.pid == parent), None)):
        return snapshot
    pid, used = 4_200_000, int(snapshot.time * share * 1e9)
    thread = ThreadSample(tid=pid, name="cc1", state="R", run_ns=used)
    worker = ProcessSample(
        pid=pid, start=owner.start + 1, ppid=parent, parent=parent, name="cc1", state="R",
        cpu_ns=used, threads=(thread,),
    )  # fmt: skip
    return replace(snapshot, processes=(*snapshot.processes, worker))


def possible_parents(verdict):
    """Those that were there for the whole stall, and whose children are the unit's members."""
    unit, history = verdict.graph.unit, verdict.graph.view.history
    launchers = [group.launcher for group in unit.groups if unit.kind == "group" and group.launcher]
    above = {process for launcher in launchers for process in history.ancestors(launcher)}
    return [p.pid for p in unit.live if p.first_seen <= verdict.quiet_since and p not in above]


@seeded
@given(strategies.sampled_from(all_names()), strategies.integers(0, 99), strategies.floats(0.1, 1))
def test_adding_a_member_that_works_never_makes_a_stall(name, choice, share):
    recording = load(name)
    verdict = first_verdict(recording.observations, recording.settings)
    members = possible_parents(verdict) if verdict else [recording.observations[0].root]
    parent = members[choice % len(members)]
    observations = [
        with_worker(seen, parent, share) if isinstance(seen, Snapshot) else seen
        for seen in recording.observations
    ]
    changed = first_verdict(observations, recording.settings)
    # Only a declared deadline can still pass.
    assert changed is None or (changed.overdue and Case.named(name).causes)


@seeded
@given(
    strategies.dictionaries(
        strategies.integers(0, 7), strategies.sets(strategies.integers(0, 7), max_size=3)
    )
)
def test_closed_sets_are_where_everything_reached_leads_back(edges):
    def reach(vertex):
        found = {vertex}
        for _ in range(8):
            found |= {target for seen in found for target in edges.get(seen, ())}
        return frozenset(found)

    vertices = {*edges, *(target for targets in edges.values() for target in targets)}
    expected = {reach(v) for v in vertices if all(v in reach(other) for other in reach(v))}
    assert sorted(map(sorted, closed_sets(edges))) == sorted(map(sorted, expected))
