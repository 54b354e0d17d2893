"""Starting real programs, waiting for what they do, and leaving nothing behind."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
HANGWATCH = str(BIN / "hangwatch")
PATIENCE = 120
# It counts, because a loop that reaches no new state is a livelock.
WORKS = "step = 0\nwhile True: step += 1"
_INHERITED_BY_ACCIDENT = ("HANGWATCH_", "PYTEST_", "GITHUB_", "GITLAB_", "BUILDKITE", "TF_BUILD")
# psutil raises the second if the pid is given out again while it looks, as in a storm of forks.
_GONE = (psutil.NoSuchProcess, FileNotFoundError)


def wait_for(condition, what="the condition", seconds=PATIENCE):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except _GONE:
        return False


class Sandbox:
    """A folder, and the processes started in it. All of those are ended when the test is over."""

    def __init__(self, folder):
        self.folder = folder
        self.incident_dir = folder / "hangwatch-incidents"
        self._mark = uuid.uuid4().hex
        self._started = []
        # In a shared one, each inner pytest would spend its exit deleting the others' folders.
        # It is not below `folder` because sockets are made in it, and their paths are short.
        self._temporary = tempfile.TemporaryDirectory()
        os.chmod(self._temporary.name, 0o1777)
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_INHERITED_BY_ACCIDENT)
        } | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "GLOO_SOCKET_IFNAME": "lo",
            "PYTEST_ADDOPTS": "-p no:cacheprovider -p no:hypothesispytest",
            "SANDBOX": self._mark,
            "TMPDIR": self._temporary.name,
        }

    def write(self, name, source):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return path

    def start(self, *command, env=None, **options):
        """Output goes to `output` unless the options say otherwise."""
        with open(self.folder / "output", "ab") as log:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log} | options
            environment = self.environment | (env or {})
            process = subprocess.Popen(
                [str(word) for word in command], cwd=self.folder, env=environment, **options
            )
        self._started.append(process)
        return process

    def run(self, *command, input=None, **options):
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        out, err = process.communicate(input, timeout=PATIENCE)
        text = (stream.decode(errors="replace") for stream in (out, err))
        return subprocess.CompletedProcess(command, process.returncode, *text)

    @property
    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def incidents(self, kind="stall"):
        found = [json.loads(path.read_text()) for path in sorted(self.incident_dir.glob("*.json"))]
        return [incident for incident in found if incident["kind"] == kind]

    def await_file(self, name):
        """What a program has written to say that it is ready."""
        path = self.folder / name
        return wait_for(lambda: path.exists() and path.read_text(), f"the file {name}")

    def processes(self):
        """Those that this sandbox started, however they have detached or renamed themselves."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.AccessDenied, *_GONE):
                process = psutil.Process(pid)
                is_here = process.pid != os.getpid() and Path(process.cwd()) == self.folder
                if is_here or process.environ().get("SANDBOX") == self._mark:
                    found.append(process)
        return [process for process in found if is_running(process.pid)]

    def close(self):
        for process in self._started:
            process.kill()
        while leftovers := self.processes():
            for process in leftovers:
                with contextlib.suppress(*_GONE):
                    process.kill()
            time.sleep(0.02)
        for process in self._started:
            with process:
                pass
        self._temporary.cleanup()
