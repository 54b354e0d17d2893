import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/ci"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflow_passes_actionlint():
    subprocess.run(["actionlint", EXAMPLES / "github-actions.yml"], check=True)


def test_the_hook_reaps_and_never_fails_the_job(tmp_path):
    (failing := tmp_path / "hangwatch").write_text('#!/bin/sh\necho "called with $*"\nexit 125\n')
    failing.chmod(0o755)
    # The runner starts a hook with `sh -e`.
    output = subprocess.check_output(
        ["sh", "-e", EXAMPLES / "job-completed.sh"],
        env={"PATH": f"{tmp_path}:/usr/bin:/bin"},
        text=True,
    )
    assert output == "called with reap\nhangwatch reap ended with status 125\n"
