"""Keeps xdist from running an ended test again.

Under `--dist loadfile`, `loadscope` and `loadgroup`, a dead worker's test goes back into the queue
with the rest of its group, where it would hang each new worker in turn. Those schedulers have no
public way to drop a test.
"""

from collections.abc import Callable
from typing import Any


def skip_ended_test(node: Any, verdict_for: Callable[[str], str | None]) -> None:
    """Call when the worker `node` has died, and before its scheduler hears of that."""
    session = node.config.pluginmanager.get_plugin("dsession")
    scheduler = getattr(session, "sched", None)
    groups = getattr(scheduler, "assigned_work", {}).get(node, {})
    waiting = ((tests, test) for tests in groups.values() for test in tests if not tests[test])
    if scheduler is None or (running := next(waiting, None)) is None:
        return
    tests, name = running
    # For `loadgroup`, the scheduler's name for a test may have `@GROUP` added.
    candidates = (name, *(name[:at] for at, character in enumerate(name) if character == "@"))
    if (test := next(filter(verdict_for, candidates), None)) is None:
        return
    tests[name] = True
    # With nothing left on the worker, xdist blames no test for its death, so we do.
    scheduler.assigned_work[node] = {}
    scheduler.workqueue.update(
        {name: rest for name, rest in groups.items() if not all(rest.values())}
    )
    session.handle_crashitem(test, node)
