import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from hangwatch.incident.store import encode, save
from tests.report.samples import orphans, stall

FORMATS = ["text", "markdown", "html"]


def show(*arguments, data=""):
    command = [sys.executable, "-m", "hangwatch", "show", *arguments]
    return subprocess.run(command, input=data, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("form", FORMATS)
def test_a_folder_puts_the_costliest_hang_first(tmp_path, form):
    for number in range(3):
        save(tmp_path / f"job-{number}", replace(stall(2 + number), id=f"often-{number}"))
    save(tmp_path, replace(stall(), id="long", cause="deadlock", quiet_seconds=3600.0))
    save(tmp_path, orphans())
    shown = show(tmp_path, "--format", form)
    assert (shown.returncode, shown.stderr) == (0, "")
    out = shown.stdout
    assert "5 incidents in 3 groups" in out
    assert out.index("deadlock") < out.index("3 times") < out.index("orphans")
    assert all(f"often-{number}.json" in out for number in range(3))


@pytest.mark.parametrize("form", FORMATS)
def test_bad_files_are_named_and_the_rest_is_shown(tmp_path, form):
    save(tmp_path, stall())
    (tmp_path / "cut.json").write_bytes(encode(stall())[:500])
    (tmp_path / "new.json").write_text('{"schema_version": 9}')
    os.mkfifo(tmp_path / "pipe.json")
    shown = show(tmp_path, tmp_path / "gone", "--format", form)
    assert shown.returncode == 125
    assert "batch = queue.get()" in shown.stdout
    for cause in (
        "cut.json: truncated",
        "new.json: written by a newer",
        "pipe.json",
        "gone: No such",
    ):
        assert cause in shown.stderr


@pytest.mark.parametrize("form", FORMATS)
def test_an_incident_with_only_the_documented_fields(form):
    frames = [{"function": "wait_here", "file": "a.py", "line": 24}]
    process = {"pid": 2, "ppid": 1, "role": "rank", "rank": 0}
    document = {
        "schema_version": 1,
        "id": "a",
        "kind": "stall",
        "cause": "store-wait",
        "summary": "rank 0 is blocked",
        "culprits": [{"pid": 2, "rank": 0}],
        "processes": [process | {"threads": [{"name": "MainThread", "frames": frames}]}],
    }
    shown = show("-", "--format", form, data=json.dumps(document))
    assert shown.returncode == 0
    assert "a.py:24" in shown.stdout


def test_an_empty_folder_says_so(tmp_path):
    shown = show(tmp_path)
    assert (shown.returncode, shown.stdout) == (0, f"No incidents in {tmp_path}.\n")
