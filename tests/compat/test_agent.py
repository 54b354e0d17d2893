"""The agent's state and its control socket, with the release at one end or the other."""

import json
import sys
from types import SimpleNamespace

import pytest

from hangwatch.bus import control
from hangwatch_agent.state import load_state
from tests.compat import probes
from tests.compat.released import DATA, assert_keeps, assert_readable, load
from tests.hub.cluster import free_port
from tests.support import HANGWATCH, wait_for


def question(name):
    return (DATA / f"control/{name}.question").read_bytes()


def answer(name):
    return (DATA / f"control/{name}.answer").read_bytes()


def assert_asked(questions, name):
    assert_keeps(asked := json.loads(*questions), json.loads(question(name)))
    assert_readable("question", asked)


def test_a_released_agents_state_is_read_whole(tmp_path):
    old = load("agent-state.json") | {"epoch": control.epoch()}
    (tmp_path / ".agent-state").write_text(json.dumps(old))
    state = load_state(tmp_path, SimpleNamespace(warn=pytest.fail))
    (job,), (orphan,) = state.roster.jobs.values(), state.orphans
    assert (job.kind, job.origin.job.ci.id, len(state.roster.members)) == ("pytest", "4711", 2)
    assert (orphan.process.pid, state.kills[0][1]) == (old["orphans"][0]["process"][0], 1)
    assert_keeps(probes.plain(state), old)
    assert_readable("state", probes.plain(state))


@pytest.mark.parametrize("role", ["worker", "a-newer-role"])
def test_status_shows_a_released_or_a_newer_agents_answer(sandbox, socket_path, role):
    given = answer("status").replace(b'"role":"worker"', b'"role":"%b"' % role.encode())
    variables = {"HANGWATCH_RUNTIME_DIR": str(socket_path.parent)}
    with probes.canned_agent(socket_path.parent, given) as questions:
        result = sandbox.run(HANGWATCH, "status", "--json", env=variables)
    assert_asked(questions, "status")
    assert_keeps(json.loads(result.stdout), json.loads(given))
    with probes.canned_agent(socket_path.parent, given):
        shown = sandbox.run(HANGWATCH, "status", env=variables).stdout
    assert "suite.py::test_deadlocks" in shown and f"{role}: pid" in shown


def test_collect_copies_a_released_agents_incidents(sandbox, socket_path):
    for name in [name for name in sandbox.environment if name.startswith("CI_")]:
        del sandbox.environment[name]
    with probes.canned_agent(socket_path.parent, answer("incidents")) as questions:
        command = (HANGWATCH, "collect", "out", "--runtime-dir", socket_path.parent)
        assert sandbox.run(*command, env=probes.CI_JOB).returncode == 0
    assert_asked(questions, "incidents")
    given = json.loads(answer("incidents"))
    assert_keeps(json.loads((sandbox.folder / f"out/{given['id']}.json").read_bytes()), given)


def test_a_released_agents_roster_is_read_whole(socket_path):
    with probes.canned_agent(socket_path.parent, answer("roster")) as questions:
        asked = control.Question(ask="roster")
        known = control.ask_for(control.Recollection, asked, str(socket_path.parent))
    assert_asked(questions, "roster")
    assert [exemption.keep for exemption in known.exemptions] == [("redis",)]
    assert_keeps(probes.plain(known), json.loads(answer("roster")))


def test_our_agent_answers_released_clients_and_saves_for_a_released_agent(sandbox, socket_path):
    runtime, state, port = socket_path.parent, sandbox.folder / "state", free_port()
    agent = sandbox.start(
        *("hangwatch-agent", "--config", sandbox.write("agent.toml", ""), "--dry-run"),
        *("--scope-dir", sandbox.folder, "--runtime-dir", runtime, "--state-dir", state),
        *("--stall-timeout", 1, "--metrics", port),
    )
    wait_for(lambda: "ready" in sandbox.output, "the agent")
    assert set(load("metrics/agent.json")) <= set(probes.metric_names(port))
    assert (runtime / "incidents.sock").is_socket()
    sandbox.write("suite.py", (probes.PROGRAMS / "suite.py").read_text())
    job = sandbox.start(sys.executable, "-m", "pytest", "suite.py", env=probes.CI_JOB)

    def ask(name):
        *lines, end, rest = probes.ask_agent(runtime, question(name)).split(b"\n")
        assert (end, rest) == (b"", b"")
        return [json.loads(line) for line in lines]

    (incident,) = wait_for(lambda: ask("incidents"), "the incident")
    assert_readable("incident", incident)
    assert (incident["cause"], incident["test"]) == ("deadlock", "suite.py::test_deadlocks")
    (status,), (roster,) = ask("status"), ask("roster")
    assert_readable("status", status)
    assert [each["job"]["pid"] for each in status["jobs"]] == [job.pid]
    assert_readable("roster", roster)
    assert str(job.pid) in roster["roster"]["members"]

    agent.terminate()
    assert agent.wait() == 0
    saved = json.loads((state / ".agent-state").read_bytes())
    assert_readable("state", saved)
    assert (saved["format_version"], str(job.pid) in saved["roster"]["members"]) == (1, True)
