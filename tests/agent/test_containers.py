"""The agent on a host, with only the unit's capabilities, and jobs in containers."""

from tests.agent.machine import needs_namespace
from tests.containers import AS_THE_UNIT, PACKAGES, PYTHON, container, needs_containers

pytestmark = [needs_namespace, needs_containers]


def test_twin_containers_each_get_their_own_chain_of_waits(machine):
    machine.start_agent("--stall-timeout", "3", prefix=AS_THE_UNIT)
    # Both use the same pids, port and paths.
    suite = f"{PYTHON} -m pytest -p no:hangwatch /job/container_suite.py; exit"
    environment = {"PYTHONPATH": PACKAGES, "TMPDIR": "/tmp", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for run, first_uid in (("plain", None), ("shifted", 100_000)):
        machine.start(*container(first_uid=first_uid), "sh", "-c", suite, run=run, env=environment)
    incidents = {each["job"]["uid"]: each for each in machine.await_incidents("stall", count=2)}
    for run, uid in (("plain", 0), ("shifted", 100_000)):
        incident = incidents[uid]
        (culprit,) = incident["culprits"]
        assert incident["cause"] == "lock-wait", incident["summary"]
        assert incident["test"] == "container_suite.py::test_stuck"
        assert culprit["pid"] in machine.tree(machine.pid("first", run))
        frame = culprit["frame"]
        assert (frame["function"], frame["source"]) == ("hold", "threading.Event().wait()")
