"""A job's modules are never hangwatch's, whatever their names."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest

import hangwatch
from tests.support import BIN, HANGWATCH

# Some are only tried, as `msvcrt` is by subprocess, and so would be found even in the last place.
NAMES = "__future__ binascii click json msgspec msvcrt queue random signal typing zmq"
MODULE = (sys.executable, "-m", "hangwatch")
PROGRAMS = {
    "script": (HANGWATCH,),
    "module": MODULE,
    "joined-flags": (sys.executable, "-Bmhangwatch"),
    "agent": (BIN / "hangwatch-agent",),
    "hub": (BIN / "hangwatch-hub",),
    "hub-module": (sys.executable, "-m", "hangwatch_agent.hub"),
}


def plant(folder, names=NAMES):
    folder.mkdir(exist_ok=True)
    for name in names.split():
        (folder / f"{name}.py").write_text(f"raise SystemExit('imported the job\\'s {name}')")
    return str(folder)


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_program_starts(sandbox, program):
    plant(sandbox.folder)
    path = {"PYTHONPATH": plant(sandbox.folder / "src")}
    result = sandbox.run(*PROGRAMS[program], "--help", env=path)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_hang_is_caught_and_the_job_keeps_its_path(sandbox):
    plant(sandbox.folder)
    plant(sandbox.folder / "src")
    job = ("sh", "-c", "echo $PYTHONPATH; exec sleep infinity")
    result = sandbox.run(
        *MODULE, "run", "--stall-timeout=1", "--on-stall=kill", *job, env={"PYTHONPATH": "src::x"}
    )
    assert (result.returncode, result.stdout) == (124, "src::x\n")
    assert "warning" not in result.stderr


def test_we_may_be_found_only_through_the_path(sandbox):
    home = str(Path(hangwatch.__file__).parent.parent)
    entries = (plant(sandbox.folder / "src"), home, sysconfig.get_path("purelib"))
    command = (sys.executable, "-S", "-m", "hangwatch", "run", "echo", "ok")
    result = sandbox.run(*command, env={"PYTHONPATH": os.pathsep.join(entries)})
    assert (result.returncode, result.stdout) == (0, "ok\n"), result.stderr


def test_the_watcher_of_pytest_takes_nothing_from_its_folder(sandbox):
    plant(sandbox.folder, "click hangwatch msgspec types")
    sandbox.write("test_it.py", "import os\ndef test(): assert os.environ['HANGWATCH_WATCHER']")
    result = sandbox.run(BIN / "pytest", "--hangwatch", "--import-mode=importlib", "test_it.py")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("job", [("-m", "job", "hangwatch"), ("job/__init__.py",)])
def test_importing_us_leaves_a_jobs_path_alone(sandbox, job):
    (sandbox.folder / "job").mkdir()
    sandbox.write("job/__main__.py", "")
    source = "import sys; path = sys.path[:]; import hangwatch; print(sys.path == path)"
    sandbox.write("job/__init__.py", source)
    assert sandbox.run(sys.executable, *job, env={"PYTHONPATH": "src"}).stdout == "True\n"
