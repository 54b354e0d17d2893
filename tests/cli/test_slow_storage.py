"""Jobs on a real mount that answers slowly, or not at all."""

import contextlib
import ctypes.util
import os
import sys
from pathlib import Path

import pytest

from tests.agent.machine import Machine, needs_namespace
from tests.support import PATIENCE, wait_for

SERVER = Path(__file__).parent / "programs/slow_mount.py"
RUN = ("hangwatch", "run", "--stall-timeout", "4")
HAS_FUSE = os.path.exists("/dev/fuse") and any(map(ctypes.util.find_library, ("fuse3", "fuse")))

pytestmark = [needs_namespace, pytest.mark.skipif(not HAS_FUSE, reason="needs FUSE")]


@pytest.fixture
def machine(sandbox):
    """`served` is mounted at `mount`, in a namespace that takes the mount with it."""
    for name in ("served", "mount"):
        (sandbox.folder / name).mkdir()
    with contextlib.closing(Machine(sandbox, namespace=True)) as made:
        made.start(sys.executable, SERVER, "served", sandbox.folder / "mount", run="server")
        wait_for(lambda: made.run("mountpoint", "mount").returncode == 0, "the mount")
        yield made


@pytest.mark.parametrize(
    "command",
    [
        (sys.executable, "-c", "import shutil; shutil.rmtree('mount/tree')"),
        ("sh", "-c", "rm -r mount/tree; exit"),
    ],
    ids=["python", "rm"],
)
def test_deleting_many_files_is_work(machine, sandbox, command):
    tree = sandbox.folder / "served/tree"
    tree.mkdir()
    for number in range(60):
        (tree / str(number)).touch()
    result = machine.run(*RUN, "--on-stall", "kill", "--", *command)
    assert (result.returncode, sandbox.incidents()) == (0, []), result.stderr
    assert not tree.exists()


def test_a_stale_lock_is_found_although_each_try_is_slow(machine, sandbox):
    sandbox.write("served/build.lock", "")
    source = "import os, time\nwhile os.path.exists('mount/build.lock'): time.sleep(0.2)"
    result = machine.run(*RUN, "--", sys.executable, sandbox.write("job.py", source))
    assert result.returncode == 124
    assert sandbox.incidents()[-1]["cause"] == "stale-lock"


@pytest.mark.parametrize(
    "command",
    [
        (
            sys.executable,
            "-c",
            "import os, time\n"
            "while not any(os.path.exists(f'mount/a/{n}') for n in range(4)): time.sleep(0.2)",
        ),
        (
            sys.executable,
            "-c",
            "import glob, time\nwhile not glob.glob('mount/*/done'): time.sleep(0.2)",
        ),
        ("bash", "-c", "until [ -e mount/a/b/done ]; do sleep 0.2; done"),
        (sys.executable, "-c", "import os\nwhile not os.path.exists('mount/a/b/done'): pass"),
    ],
    ids=["several files", "glob", "shell", "no sleep"],
)
def test_polling_is_no_work_although_each_try_is_slow(machine, sandbox, command):
    (sandbox.folder / "served/a/b").mkdir(parents=True)
    result = machine.run(*RUN, "--on-stall", "kill", "--", *command)
    assert result.returncode == 124
    assert [incident["cause"] for incident in sandbox.incidents("stall")] == ["no-progress"]


@pytest.mark.parametrize("call", ["os.stat(path)", "os.open(path, 0)", "os.read(fd, 1)"])
def test_a_dead_mount_is_reported_and_does_not_hold_the_watcher(machine, sandbox, call):
    sandbox.write("served/data", "text")
    source = f"""
        import os
        fd = os.open(path := os.path.abspath("mount/data"), os.O_RDONLY)
        open("outage", "w").close()
        {call}
    """
    run = machine.start(*RUN, "--", sys.executable, sandbox.write("job.py", source))
    [incident] = machine.await_incidents("stall")
    (sandbox.folder / "outage").unlink()
    assert "mount/data" in incident["summary"]
    assert "may clear by itself" in incident["decision"]
    assert run.wait(PATIENCE) == 0
