"""Locks where the kernel shows only who has the file open, as gVisor does."""

import pytest

from benchmarks.accuracy.harness import Case, verdict_faults
from hangwatch.judge.decision import Reason
from hangwatch.judge.policy import decide
from hangwatch.observe.model import Look, Snapshot
from tests.judge.replay import as_json, first_verdict, load, replace

CYCLE = "hung/flock_cycle_is_certain"


def _without_lockers(resource):
    openers = tuple(sorted({*resource.readers, *resource.writers}))
    return replace(resource, lockers=(), openers=openers) if resource.lockers else resource


def verdict_of(name, path=None, **settings):
    """With `path`, every lock is that one."""

    def renamed(thread):
        is_locking = path and thread.blocked and thread.blocked.call == "flock"
        return replace(thread, blocked=replace(thread.blocked, path=path)) if is_locking else thread

    def changed(seen):
        if isinstance(seen, Snapshot):
            processes = (replace(p, threads=tuple(map(renamed, p.threads))) for p in seen.processes)
            return replace(seen, processes=tuple(processes))
        assert isinstance(seen, Look)
        found = map(_without_lockers, seen.resources)
        named = (replace(each, name=path) if path and each.openers else each for each in found)
        return replace(seen, resources=tuple(named))

    recording = load(name)
    observations = list(map(changed, recording.observations))
    return first_verdict(observations, replace(recording.settings, **settings))


@pytest.mark.parametrize("name", [CYCLE, "hung/posix_lock_holder_is_stuck"])
def test_the_holder_is_whoever_has_it_open_and_does_not_wait_for_it(name):
    verdict = verdict_of(name)
    assert verdict_faults(Case.named(name), as_json(verdict), load(name).marks) == []
    assert verdict.is_certain == (name == CYCLE)


def test_waiters_for_one_lock_are_no_cycle():
    verdict = verdict_of(CYCLE, "/one.lock", stall_timeout=9)
    assert (verdict.cause, verdict.is_certain) == ("lock-wait", False)
    assert decide(verdict, "auto").reason is Reason.UNSEEN_HOLDER
