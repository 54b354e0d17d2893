"""Real jobs, and the few moves of a watcher that these tests need."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil

from hangwatch.observe.channel import CHANNEL_LINK, Channel

PROGRAMS = Path(__file__).parent / "programs"
PATIENCE = 60


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def channel_descriptors(pid):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link) == CHANNEL_LINK:
                found.append(int(link.name))
    return found


class Jobs:
    """Starts jobs in a folder of their own, and ends whatever is left of them."""

    def __init__(self, folder):
        self.folder = folder
        self._processes = []
        self._channels = []

    def start(self, *command, watched=False, env=None, **options):
        own = ("HANGWATCH_", "PYTEST_", "GITHUB_")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(own)}
        environment |= {"COLUMNS": "400", "GLOO_SOCKET_IFNAME": "lo"}
        if watched:
            environment["HANGWATCH_WATCHER"] = str(os.getpid())
            environment["HANGWATCH_LEDGER_FILE"] = str(self.ledger)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=environment | (env or {}),
            text=True,
            start_new_session=True,
            # A shell's background job ignores SIGINT, and its children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
            **pipes | options,
        )
        self._processes.append(process)
        return process

    def python(self, code, *arguments, **options):
        """`pause()` in the code waits for `resume`."""
        prelude = (
            "import hangwatch, os, sys\ndef pause(): print(os.getpid(), flush=True); input()\n"
        )
        return self.start(sys.executable, "-c", prelude + code, *arguments, **options)

    def pytest(self, program, *arguments, wrapper=(), **options):
        shutil.copy(PROGRAMS / program, self.folder / "test_it.py")
        (self.folder / "pytest.ini").write_text("[pytest]\n")
        fixed = ("-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--junitxml=junit.xml")
        command = (sys.executable, "-m", "pytest", "--strict-markers", "-ra", *fixed, *arguments)
        return self.start(*wrapper, *command, **options)

    def channel(self, pid):
        (fd,) = channel_descriptors(pid)
        channel = Channel.open(pid, fd)
        assert channel is not None
        self._channels.append(channel)
        return channel

    def stuck(self, place):
        """The pid of the test process that has said that it is stuck at `place`."""
        mark = self.folder / f"stuck-{place}"
        pid = int(wait_for(lambda: mark.exists() and mark.read_text()))
        mark.unlink()
        return pid

    def lineage(self, pid, job):
        """The test process, its worker and its controller."""
        pids = [pid]
        while pids[-1] != job.pid:
            pids.append(psutil.Process(pids[-1]).ppid())
        return pids

    @property
    def ledger(self):
        return self.folder / "incidents" / "ledger.jsonl"

    def junit_problems(self):
        cases = ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        return [
            (case.get("name"), problem)
            for case in cases
            for problem in case
            if problem.tag in ("failure", "error")
        ]

    def end(self):
        for channel in self._channels:
            channel.close()
        for process in self._processes:
            with process, contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def paused(job):
    """The pid of the process that has reached `pause()`."""
    line = job.stdout.readline()
    assert line.strip().isdigit(), line + finish(job)
    return int(line)


def resume(job):
    job.stdin.write("\n")
    job.stdin.flush()


def finish(job):
    return job.communicate(timeout=PATIENCE)[0]
