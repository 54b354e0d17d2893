"""One job under `hangwatch run`, in namespaces that give it no network and leave no process."""

import contextlib
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.soak.jobs import PROGRAMS
from benchmarks.soak.software import BIN, EXTENSIONS
from tests.agent.machine import UNSHARE
from tests.support import Sandbox

STALL_TIMEOUT = int(os.environ.get("SOAK_STALL_TIMEOUT", "10"))
# Started in the background, it would inherit an ignored SIGINT, on which some suites hang.
_NAMESPACES = [
    "env",
    "--default-signal",
    *UNSHARE,
    "--net",
    *(["--map-root-user"] if os.geteuid() else []),
]
_INIT = 'ip link set lo up && mount -t tmpfs none /dev/shm && "$@"; exit $?'
_WATCH = f"{BIN}/hangwatch run --stall-timeout {STALL_TIMEOUT} --on-stall report --".split()
_SAY_PID = 'echo $$ > job.pid; exec "$@"'
_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
_WORKER_DIED = re.compile(r"\[(gw\d+)\] node down")
_KEPT = ("output", "hangwatch-incidents", "fault.py", "result.json", "look")


def inner_pid(process):
    """Its pid as the job and its watcher know it."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("NSpid:")[2].splitlines()[0].split()[1])


class Run:
    """It has `finished` so many tests or steps, and each worker last did at `progressed_at`."""

    def __init__(self, job, seed, folder, python_path=(), environment=None):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.job, self.folder, self.progressed_at = job, folder, {}
        self.finished, self._dead_workers = 0, set()
        self._box = box = Sandbox(folder)
        temporary = box.environment["TMPDIR"]
        ours = {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTHONPATH": ":".join(map(str, (PROGRAMS, *python_path))),
            "PYTHONUNBUFFERED": "1",
            "PYTHONHASHSEED": "0",
            "SOAK_SEED": str(seed),
            "HOME": temporary,
            "TEMP_DIR": temporary,
            "TORCH_EXTENSIONS_DIR": f"{temporary}/extensions",
        }
        if EXTENSIONS.exists():
            # A copy, since a run that is cut short leaves its build lock behind.
            shutil.copytree(EXTENSIONS, ours["TORCH_EXTENSIONS_DIR"])
        self._process = box.start(
            *_NAMESPACES, "sh", "-c", _INIT, "init", *_WATCH,
            "sh", "-c", _SAY_PID, "job", *job.words(random.Random(seed)),
            env=ours | _OFFLINE | job.environment | (environment or {}),
            stdin=subprocess.DEVNULL,
        )  # fmt: skip
        self.started_at = time.time()
        self._output = (folder / "output").open(errors="replace")

    def goes_on(self):
        """Waits a moment, and reads what the job has printed. False once it is over."""
        time.sleep(0.25)
        lines = self._output.read().splitlines()
        printed = "\n".join(line for line in lines if not line.startswith("hangwatch:"))
        self._dead_workers.update(_WORKER_DIED.findall(printed))
        workers = self.job.workers_that_progressed(printed)
        self.finished += len(workers)
        seen = (self.progressed_at | dict.fromkeys(workers, time.time())).items()
        self.progressed_at = {worker: at for worker, at in seen if worker not in self._dead_workers}
        return self._process.poll() is None

    @property
    def is_under_way(self):
        return len(self.progressed_at) >= max(self.job.xdist_workers, 1)

    def processes(self):
        """The command, and then all that is below it."""
        pid = int(self._box.await_file("job.pid"))
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error, OSError):
                    if inner_pid(process) == pid:
                        return [process, *process.children(recursive=True)]
        return []

    @property
    def was_watched(self):
        return "goes on unwatched" not in self._box.output

    def incidents(self, kind="stall"):
        return self._box.incidents(kind)

    def look(self):
        """Keeps hangwatch's own account of why it takes the job to be alive."""
        for command in self.processes()[:1]:
            inside = ("nsenter", "--all", "--target", command.pid, BIN / "hangwatch")
            once = ("attach", "--once", "--for", STALL_TIMEOUT + 2, inner_pid(command))
            once += ("--stall-timeout", STALL_TIMEOUT)
            answer = self._box.run(*inside, *once, "--incident-dir", self.folder / "once")
            (self.folder / "look").write_text(answer.stdout + answer.stderr)

    def close(self):
        self._box.close()
        self._output.close()
        for path in self.folder.iterdir():
            if path.name not in _KEPT:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
