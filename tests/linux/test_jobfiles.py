"""Reading a job's files."""

import os

import pytest

from hangwatch.linux import jobfiles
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
