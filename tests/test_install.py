"""The installed product, outside the checkout, without torch and beside PyPI's `watchdog`."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    [path] = folder.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()}
    assert {top for top in tops if "-" not in top} == {"hangwatch", "hangwatch_agent"}
    return path


def repository(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    return f"git+file://{ROOT}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_install_catches_a_hang(sandbox, source):
    venv = sandbox.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["--python", venv / "bin/python", "install", "--no-compile"]
    subprocess.run([*PIP, *install, source(sandbox.folder), "watchdog"], check=True)
    assert (
        sandbox.run(venv / "bin/python", "-c", "import watchdog.observers, hangwatch").returncode
        == 0
    )
    job = sandbox.write("job.py", "import queue\nqueue.Queue().get()")
    command = (venv / "bin/hangwatch", "run", "--stall-timeout", "2", "--", sys.executable, job)
    result = sandbox.run(*command, env={"PATH": "/usr/bin:/bin"})
    assert result.returncode == 124
    assert sandbox.incidents()[0]["culprits"][0]["frame"]["line"] == 2
    page = sandbox.run(venv / "bin/hangwatch", "show", sandbox.incident_dir, "--format", "html")
    assert "queue.Queue().get()" in page.stdout
