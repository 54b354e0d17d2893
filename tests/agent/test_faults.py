"""The agent's watcher for a job outlives faults of its own."""

import sys

from tests.agent.test_watching import STUCK, TEST

BROKEN = """
    import sys
    from hangwatch.observe.observer import Observer
    from hangwatch.watch import loop
    from hangwatch_agent.main import main
    loop.MAX_FAILURES_IN_A_ROW = 2
    snapshot, first = Observer.snapshot, []
    def fail_in_the_first_watcher(self, *arguments, **options):
        first.append(self)
        if self is first[0]:
            raise OSError("a fault")
        return snapshot(self, *arguments, **options)
    Observer.snapshot = fail_in_the_first_watcher
    del sys.argv[1]
    main()
"""


def test_a_watcher_that_keeps_failing_is_replaced_and_logged_once(machine):
    broken = machine.sandbox.write("broken.py", BROKEN)
    machine.start_agent("--stall-timeout", "2", prefix=(sys.executable, broken))
    machine.start(*STUCK)
    (incident,) = machine.await_incidents("stall")
    assert incident["test"] == TEST
    assert machine.agent_log.read_text().count("failed: OSError('a fault')") == 1
    # The machine takes any failure in an agent's log for a bug.
    machine.agent_log.unlink()
