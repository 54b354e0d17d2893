"""A working folder in which no incident folder can be made."""

import json
import re
import stat
import sys
from pathlib import Path

import pytest

from hangwatch.cli import folder
from hangwatch.config.settings import Settings
from tests.support import HANGWATCH

IN_PROC = ("env", "--chdir=/proc")


def substitute(text):
    return Path(re.search(r"warning: cannot write incidents .* go to (\S+) instead", text)[1])


@pytest.mark.parametrize("how", ["run", "attach", "pytest"])
def test_the_hang_is_recorded_in_a_private_folder(sandbox, how):
    suite = sandbox.write("test_it.py", "import queue\ndef test(): queue.Queue().get()")
    command = {
        "run": (HANGWATCH, "run", "--on-stall=kill", "sleep", "1000"),
        "attach": (HANGWATCH, "attach", "--on-stall=kill", sandbox.start("sleep", "1000").pid),
        "pytest": (sys.executable, "-m", "pytest", "--hangwatch", suite),
    }[how]
    result = sandbox.run(*IN_PROC, *command, env={"HANGWATCH_STALL_TIMEOUT": "1"})
    used = substitute(result.stderr)
    assert used.parent == Path(sandbox.environment["TMPDIR"])
    assert stat.S_IMODE(used.stat().st_mode) == 0o700
    assert [json.loads(path.read_text())["status"] for path in used.glob("*.json")] == ["ended"]


def test_a_healthy_job_runs_and_leaves_no_folder(sandbox):
    result = sandbox.run(*IN_PROC, HANGWATCH, "run", "sh", "-c", "exit 3")
    assert result.returncode == 3
    assert not substitute(result.stderr).exists()


def test_a_named_folder_is_an_error_even_if_it_is_the_default(sandbox):
    result = sandbox.run(*IN_PROC, HANGWATCH, "run", "--incident-dir=hangwatch-incidents", "true")
    assert (result.returncode, "not writable" in result.stderr) == (125, True)


def test_with_no_folder_at_all_incidents_go_to_standard_error(monkeypatch):
    monkeypatch.chdir("/proc")
    monkeypatch.setenv("TMPDIR", "/proc")
    monkeypatch.setattr(folder, "_TEMPORARY_FOLDERS", ())
    with folder.usable_folder(Settings(incident_dir=folder.UNNAMED)) as (settings, warning):
        assert settings.incident_dir == folder.NOWHERE
        assert warning.endswith("they go to standard error instead")


def test_the_job_starts_in_a_folder_that_has_been_deleted(sandbox):
    script = 'mkdir gone && cd gone && rmdir ../gone && exec "$@"'
    result = sandbox.run("sh", "-c", script, "sh", HANGWATCH, "run", "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
