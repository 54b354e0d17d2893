"""A machine on which the agent may kill: a PID namespace, or else a scope of one folder."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support import wait_for

PROGRAMS = Path(__file__).parent / "programs"
UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
# The agent's default folders are then this namespace's own.
_INIT = """
    mount -t tmpfs none /run && mount -t tmpfs none /dev/shm &&
    mount -t tmpfs -o mode=755 none /var/lib && exec "$@"
"""
_CI_VARIABLES = ("CI_JOB_ID", "SYSTEM_JOBID", "BUILD_TAG", "SLURM_JOB_ID", "XDG_")


@functools.cache
def has_namespaces():
    if os.geteuid() or not all(map(shutil.which, ("unshare", "nsenter", "setpriv"))):
        return False
    return subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode == 0


needs_namespace = pytest.mark.skipif(not has_namespaces(), reason="needs root and PID namespaces")


def as_user(uid):
    """It may read anything, since the interpreter may be in root's home."""
    identity = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return ["setpriv", *identity, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


class Machine:
    """Every pid here is one of the namespace."""

    def __init__(self, sandbox, *, namespace):
        self.sandbox, self.folder = sandbox, sandbox.folder
        self.root, self._enter, self._runtime, self._agents = Path("/"), [], None, 0
        self.folder.chmod(0o777)
        for program in PROGRAMS.glob("*.py"):
            shutil.copy(program, self.folder)
        for name in [name for name in sandbox.environment if name.startswith(_CI_VARIABLES)]:
            del sandbox.environment[name]
        sandbox.environment["HANGWATCH_INCIDENT_DIR"] = str(sandbox.incident_dir)
        if namespace:
            init = [sys.executable, "-S", "reaper.py", "sh", "-c", "echo 1 >run.init"]
            outer = sandbox.start(*UNSHARE, "sh", "-c", _INIT, "sh", *init)
            self.pid("init")
            (first,) = psutil.Process(outer.pid).children()
            self.root = Path(f"/proc/{first.pid}/root")
            self._enter = ["nsenter", f"--target={first.pid}", "--pid", "--mount", "--wd"]
        else:
            # A socket's path is short, and pytest's folders are not.
            self._runtime = tempfile.TemporaryDirectory()
            sandbox.environment["HANGWATCH_RUNTIME_DIR"] = self._runtime.name
            sandbox.environment["HANGWATCH_SCOPE_DIR"] = str(self.folder)

    def start(self, *command, run="run", env=None, **options):
        """Its marks are named after `run`, and its own pid is the mark `first`."""
        script = 'echo $$ >"$RUN.first" && exec "$@"'
        command = [*self._enter, "sh", "-c", script, "sh", *command]
        return self.sandbox.start(*command, env={"RUN": run} | (env or {}), **options)

    def run(self, *command, **options):
        return self.sandbox.run(*self._enter, *command, **options)

    def mark(self, name, run="run"):
        return self.sandbox.await_file(f"{run}.{name}").strip()

    def pid(self, name, run="run"):
        return int(self.mark(name, run))

    def _stat(self, pid):
        try:
            return (self.root / f"proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        except OSError:
            return ["X", 0]

    def is_running(self, pid):
        return self._stat(pid)[0] not in "ZX"

    def parent(self, pid):
        return int(self._stat(pid)[1])

    def tree(self, top):
        pids = [int(entry.name) for entry in (self.root / "proc").glob("[0-9]*")]
        parents, found = {pid: self.parent(pid) for pid in pids}, {top}
        while more := {pid for pid in pids if parents[pid] in found} - found:
            found |= more
        return found

    def signal(self, name, *pids):
        self.run("sh", "-c", f"kill -s {name} {' '.join(map(str, pids))}")

    def kill(self, *pids):
        self.signal("KILL", *pids)
        self.await_end(pids)

    def await_end(self, pids):
        wait_for(lambda: not any(map(self.is_running, pids)), f"the end of {pids}")

    def start_agent(self, *flags, prefix=(), **options):
        self._agents += 1
        run = f"agent{self._agents}"
        self.agent_log = self.folder / f"{run}.log"
        with self.agent_log.open("wb") as log:
            self.agent = self.start(
                *prefix, "hangwatch-agent", *flags, run=run, stderr=log, **options
            )
        self.await_log("ready")
        return self.pid("first", run)

    def await_log(self, text):
        def is_there():
            has_exited, log = self.agent.poll() is not None, self.agent_log.read_text()
            assert text in log or not has_exited, log
            return text in log

        wait_for(is_there, f"{text!r} in the agent's log")

    def status(self, *prefix, **options):
        result = self.run(*prefix, "hangwatch", "status", "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def await_job(self, pid, condition=lambda job: job["units"]):
        def find():
            return [j for j in self.status()["jobs"] if j["job"]["pid"] == pid and condition(j)]

        return wait_for(find, f"job {pid} in the agent's status")[0]

    def reap(self, *flags, prefix=()):
        result = self.run(*prefix, "hangwatch", "reap", "--json", *flags)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def await_incidents(self, kind, count=1, status=None):
        def find():
            found = [i for i in self.sandbox.incidents(kind) if status in (None, i["status"])]
            return found if len(found) >= count else None

        return wait_for(find, f"{count} {status or ''} incident of kind {kind}")

    def start_children(self, method, run="run"):
        """A script with two multiprocessing children; their pids, the script's first."""
        self.start(sys.executable, "children.py", method, run=run)
        return [self.pid(name, run) for name in ("parent", "child0", "child1")]

    def make_orphans(self, run="run"):
        parent, *children = self.start_children("fork", run)
        self.kill(parent)
        return children

    def close(self):
        if self._runtime:
            self._runtime.cleanup()
        for log in self.folder.glob("agent*.log"):
            text = log.read_text()
            print(text)
            assert "failed:" not in text and "Traceback" not in text


def pids_of(*incidents):
    return {process["pid"] for incident in incidents for process in incident["processes"]}
