"""Entry points, import paths, flags, variables, keys, exit codes and metric names."""

import json
import shutil

import pytest

from hangwatch.act.keep import is_kept
from tests.compat import probes
from tests.compat.released import DATA, assert_keeps, load
from tests.hub.cluster import HUB, free_port
from tests.support import wait_for

AS_READ = load("config/as-read.json")
VARIABLES = load("config/variables.json")


def test_the_entry_points_are_there():
    old, new = load("entry-points.json"), probes.entry_points()
    assert old.keys() <= new.keys()
    # A program's script is written at installation, but `-p` may name the plugin's module.
    assert new["pytest11 hangwatch"] == old["pytest11 hangwatch"]


@pytest.mark.parametrize(("path", "old"), load("imports.json").items())
def test_a_public_name_is_imported_and_called_as_before(path, old):
    new = probes.parameters(path)
    if old is not None:
        assert_keeps(new, old)
        assert [name for name in new if name not in old and new[name]["required"]] == []


@pytest.mark.parametrize("program", load("commands.json"))
def test_every_command_takes_its_flags_and_needs_no_new_one(sandbox, program):
    old, new = load("commands.json")[program], probes.commands(sandbox, program)
    assert_keeps(new, old)
    for name in old:
        needed = {flag for flag, usage in new[name]["flags"].items() if usage["required"]}
        assert needed <= old[name]["flags"].keys()


@pytest.mark.parametrize(("line", "code"), load("exit-codes.json").items())
def test_the_exit_code(sandbox, line, code):
    assert probes.exit_code(sandbox, json.loads(line)) == code


def test_the_commands_defaults_variables_and_keys_mean_the_same(tmp_path):
    assert_keeps(probes.settings(tmp_path, {}), AS_READ["defaults"])
    assert_keeps(probes.settings(tmp_path, VARIABLES["commands"]), AS_READ["variables"])
    shutil.copy(DATA / "config/project.toml", tmp_path / "pyproject.toml")
    assert_keeps(probes.settings(tmp_path, {}), AS_READ["file"])


def test_the_agents_defaults_variables_and_keys_mean_the_same(tmp_path):
    (file := tmp_path / "agent.toml").touch()
    assert_keeps(probes.agent_settings(file, {}), AS_READ["agent defaults"])
    assert_keeps(probes.agent_settings(file, VARIABLES["agent"]), AS_READ["agent variables"])
    file.write_bytes((DATA / "config/agent.toml").read_bytes())
    assert_keeps(probes.agent_settings(file, {}), AS_READ["agent file"])


def test_a_process_is_kept_by_its_variable():
    assert is_kept("server", {"HANGWATCH_KEEP": "1"}, ())
    assert not is_kept("server", {}, ())


def test_the_hub_takes_its_variables_and_serves_its_metrics(sandbox, ipc):
    (folder := sandbox.folder / "store").mkdir()
    stored = load("incidents/stall.json")
    shutil.copy(DATA / "incidents/stall.json", path := folder / f"{stored['id']}.json")
    variables = {
        "HANGWATCH_BIND": "tcp://127.0.0.1:*",
        "HANGWATCH_PUBLISH": ipc,
        "HANGWATCH_METRICS": str(port := free_port()),
        "HANGWATCH_INCIDENT_DIR": "store",
        "HANGWATCH_RETENTION": "1ms",
    }
    sandbox.start(HUB, env=variables)
    wait_for(lambda: "listening on tcp://127.0.0.1:" in sandbox.output, "the hub")
    assert f"publishing on {ipc}" in sandbox.output
    assert set(load("metrics/hub.json")) <= set(probes.metric_names(port))
    wait_for(lambda: not path.exists(), "the old incident to be deleted")


@pytest.mark.parametrize("variable", ["HANGWATCH_KEYS", "HANGWATCH_MAX_STORE_SIZE"])
def test_the_hub_reads_its_other_variables(sandbox, variable):
    result = sandbox.run(HUB, "--bind", "tcp://127.0.0.1:*", env={variable: "nonsense"})
    assert (result.returncode, "nonsense" in result.stderr) == (125, True)
