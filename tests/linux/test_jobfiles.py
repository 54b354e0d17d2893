"""Reading a job's files."""

import os
import subprocess
import sys

import psutil
import pytest

from hangwatch.linux import jobfiles
from tests.containers import container, needs_containers
from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.processes import start


def test_a_jobs_fifo_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert jobfiles.read_file(os.getpid(), str(tmp_path / "fifo"), 100) is None


@pytest.mark.skipif(os.getuid() != 0, reason="changing user takes root")
def test_root_reads_no_more_than_the_jobs_user_could(sandbox):
    sandbox.folder.chmod(0o755)
    sandbox.write("public", "text")
    sandbox.write("private", "text").chmod(0o600)
    (sandbox.folder / "link").symlink_to("public")
    job = start(sandbox, "import os\nos.setuid(65534)\nprint(flush=True)\ninput()")
    read = {name: jobfiles.read_file(job.pid, name, 100) for name in ("public", "private", "link")}
    assert read == {"public": b"text", "private": None, "link": None}


def test_links_and_dots_are_followed_as_the_job_would(sandbox):
    (sandbox.folder / "deep/down").mkdir(parents=True)
    sandbox.write("deep/file", "text")
    (sandbox.folder / "short").symlink_to(sandbox.folder / "deep/down")
    (sandbox.folder / "circle").symlink_to("circle")
    job = start(sandbox, "print(flush=True); input()")
    assert jobfiles.read_file(job.pid, "short/../file", 100) == b"text"
    assert jobfiles.read_file(job.pid, f"/../..{sandbox.folder}/deep/file", 100) == b"text"
    assert jobfiles.read_file(job.pid, "circle", 100) is None


@needs_containers
@pytest.mark.parametrize("first_uid", [None, 100_000])
def test_no_path_leads_out_of_a_container(sandbox, first_uid):
    sandbox.folder.chmod(0o755)
    outside = sandbox.write("file", "the host's")
    sandbox.write("private", "text").chmod(0o600)
    (sandbox.folder / "absolute").symlink_to("/tmp/file")
    (sandbox.folder / "upward").symlink_to("../../../../../tmp/file")
    (sandbox.folder / "magic").symlink_to(f"/proc/self/root{outside}")
    script = """
        set -e; umask 077; printf own >/tmp/file
        mkdir /tmp/home; printf user >/tmp/home/file; chown -R 1000:1000 /tmp/home
        echo; exec sleep 999
    """
    outer = sandbox.start(
        *container(first_uid=first_uid), "sh", "-c", script, stdout=subprocess.PIPE
    )
    assert outer.stdout.readline()
    (job,) = psutil.Process(outer.pid).children()
    expected = {
        "/job/file": b"the host's",
        "/job/absolute": b"own",
        "upward": b"own",
        "magic": None,
        "/tmp/home/file": b"user",
        "private": None if first_uid else b"text",
    }
    assert {path: jobfiles.read_file(job.pid, path, 100) for path in expected} == expected


@pytest.mark.skipif(os.getuid() != 0, reason="chroot takes root")
def test_a_file_in_a_chroot_is_found_by_either_of_its_names(sandbox):
    outer = sandbox.write("file", "text")
    job = start(sandbox, "import os\nos.chroot('.')\nprint(flush=True)\ninput()")
    assert [jobfiles.read_file(job.pid, path, 9) for path in ("/file", str(outer))] == [b"text"] * 2


@needs_gvisor
def test_under_gvisor_linked_files_symbols_and_live_variables_are_read(sandbox):
    sandbox.write("file", "text")
    (sandbox.folder / "link").symlink_to(sandbox.folder)
    source = """
        import subprocess, sys
        from hangwatch.cpython.interpreter import find_interpreter
        from hangwatch.linux import jobfiles
        from hangwatch.observe.variables import current_variables

        late = "import os; os.environ.update(RANK='3', PYTEST_CURRENT_TEST='t'); print(); input()"
        job = subprocess.Popen([sys.executable, "-uc", late], stdin=-1, stdout=-1)
        job.stdout.readline()
        print(*(jobfiles.read_file(job.pid, path, 4) for path in ("link/file", sys.executable)))
        print(find_interpreter(job.pid).version == sys.version_info[:2])
        print(current_variables(job.pid, ["RANK", "PYTEST_CURRENT_TEST"]))
    """
    result = run_in_gvisor(sandbox, sys.executable, sandbox.write("look.py", source))
    assert result.stdout.splitlines() == [
        r"b'text' b'\x7fELF'",
        "True",
        "{'RANK': '3', 'PYTEST_CURRENT_TEST': 't'}",
    ], result.stderr
