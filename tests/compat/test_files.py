"""Incident files, and the ledger that a released job has written."""

import json
import os

import pytest

from hangwatch.incident import store
from hangwatch.incident.reading import read_incident
from hangwatch.observe.ledger import WorkerLedger
from tests.compat.released import DATA, assert_keeps, assert_readable, load
from tests.support import HANGWATCH

INCIDENTS = {
    "stall": ("stall", "deadlock", [(None, None, "suite.py")]),
    "orphans": ("orphans", None, []),
    "fleet-on-node": ("stall", "collective-wait", [("birch", 1, "ranks.py")]),
    "fleet-on-hub": ("stall", "collective-wait", [("birch", 1, "ranks.py")]),
}


@pytest.mark.parametrize("name", INCIDENTS)
def test_an_incident_is_read_whole_and_written_back_for_the_release(name):
    incident = read_incident(DATA / f"incidents/{name}.json")
    culprits = [(c.host, c.rank, os.path.basename(c.frame.file)) for c in incident.culprits]
    assert (incident.kind, incident.cause, culprits) == INCIDENTS[name]
    written = json.loads(store.encode(incident))
    assert_keeps(written, load(f"incidents/{name}.json"))
    assert_readable("incident", written)


@pytest.mark.parametrize("name", INCIDENTS)
def test_an_incident_is_shown(sandbox, name):
    result = sandbox.run(HANGWATCH, "show", DATA / f"incidents/{name}.json")
    assert result.returncode == 0, result.stderr
    shown = "".join(result.stdout.split())
    assert "".join(load(f"incidents/{name}.json")["summary"].split()) in shown


def test_the_ledger_gives_each_tests_outcome_and_time(cleanup):
    lines = [json.loads(line) for line in (DATA / "ledger.jsonl").read_bytes().splitlines()]
    ledger = WorkerLedger(os.open(DATA / "ledger.jsonl", os.O_RDONLY), lines[0]["pid"])
    cleanup.callback(ledger.close)
    finished = ledger.recent_tests(10)
    assert [(each.test, each.outcome) for each in finished] == [
        ("suite.py::test_passes", "passed"),
        ("suite.py::test_fails", "failed"),
        ("suite.py::test_is_skipped", "skipped"),
        ("suite.py::test_deadlocks", "failed"),
    ]
    assert [each.duration for each in finished] == [line["duration"] for line in lines[1::2]]
    assert ledger.test_running_at(lines[-1]["time"] - 1) == "suite.py::test_deadlocks"
