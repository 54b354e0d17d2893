"""Looks at whichever hangwatch is installed: a release to make the data, and this one in tests."""

import contextlib
import inspect
import json
import os
import pkgutil
import socket
import sys
import threading
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import msgspec

from hangwatch.bus import control, hub_protocol
from hangwatch.bus.protocol import Batch
from hangwatch.config.settings import Settings, load_settings
from hangwatch.incident.model import Incident
from hangwatch_agent.config import load_config
from hangwatch_agent.state import State
from tests.hub.cluster import scrape
from tests.support import PATIENCE

PROGRAMS = Path(__file__).parent / "programs"
HUB_MESSAGES = {
    name.lower(): getattr(hub_protocol, name)
    for name in ("Report", "Delivery", "Answer", "Notice", "Receipt")
}
SHAPES = HUB_MESSAGES | {
    "incident": Incident,
    "batch": Batch,
    "question": control.Question,
    "status": control.Status,
    "roster": control.Recollection,
    "state": State,
}
SLOT_BYTES = 32 * 1024
CI_JOB = {"CI_JOB_ID": "4711", "CI_JOB_URL": "https://ci.example/jobs/4711"}
GREETING = (4242, "greeted.jsonl")
VERDICT = ("speaks.py::test_speaks", "hangwatch: deadlock: the watcher's verdict")


def plain(value):
    return json.loads(msgspec.json.encode(value))


def entry_points():
    return {f"{e.group} {e.name}": e.value for e in distribution("hangwatch").entry_points}


def commands(sandbox, program):
    result = sandbox.run(sys.executable, PROGRAMS / "describe_commands.py", program)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def parameters(path):
    """How a public name is called, or None if it is not for calling. Fails if it is not there."""
    named = pkgutil.resolve_name(path)
    is_exception = inspect.isclass(named) and issubclass(named, BaseException)
    if is_exception or not (inspect.isroutine(named) or inspect.isclass(named)):
        return None
    return {
        name: {
            "position": None if each.kind is each.KEYWORD_ONLY else position,
            "required": each.default is each.empty,
        }
        for position, (name, each) in enumerate(inspect.signature(named).parameters.items())
    }


@contextlib.contextmanager
def _only(variables, folder):
    before = os.getcwd()
    others = {name: value for name, value in os.environ.items() if "HANGWATCH" not in name}
    with mock.patch.dict(os.environ, others | variables, clear=True):
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def settings(folder, variables):
    """What a command that is started in `folder` works with."""
    with _only(variables, folder):
        return plain(load_settings({}, Settings()))


def agent_settings(file, variables):
    with _only(variables | {"HANGWATCH_CONFIG": str(file)}, "/"):
        return plain(load_config(None, {}))


def metric_names(port):
    """With their labels. Those that prometheus-client adds by itself are not ours to keep."""
    return sorted(n for n in scrape(port) if n.startswith("hangwatch_") and "_created" not in n)


def exit_code(sandbox, command):
    program, *arguments = command
    sandbox.write("empty.toml", "")
    return sandbox.run(sys.executable if program == "python" else program, *arguments).returncode


def start_speaker(sandbox, **variables):
    """A pytest in the middle of a test, and its channel's descriptor."""
    sandbox.write("speaks.py", (PROGRAMS / "speaks.py").read_text())
    job = sandbox.start(sys.executable, "-m", "pytest", "speaks.py", env=variables)
    sandbox.await_file("speaking")
    for link in Path(f"/proc/{job.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link) == "/memfd:hangwatch (deleted)":
                return job, int(link.name)
    raise AssertionError("the job has no channel")


def channel_bytes(pid, fd):
    """Its size, and each used slot in hex without the zeros at its end."""
    data = Path(f"/proc/{pid}/fd/{fd}").read_bytes()
    slots = (data[at : at + SLOT_BYTES].rstrip(b"\0") for at in range(0, len(data), SLOT_BYTES))
    return {"size": len(data), "slots": {str(n): s.hex() for n, s in enumerate(slots) if s}}


def _control_path(folder):
    return f"{folder}/control-{os.stat('/proc/self/ns/pid').st_ino}.sock"


def ask_agent(folder, question):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(_control_path(folder))
        connection.sendall(question)
        with connection.makefile("rb") as answer:
            return answer.read()


@contextlib.contextmanager
def canned_agent(folder, answer):
    """Gives `answer` to one client. Yields a list that then holds the question."""
    questions = []

    def serve():
        with contextlib.suppress(OSError), listener.accept()[0] as client:
            with client.makefile("rb") as lines:
                questions.append(lines.readline())
            client.sendall(answer)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_control_path(folder))
        listener.listen()
        (thread := threading.Thread(target=serve)).start()
        try:
            yield questions
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            os.unlink(_control_path(folder))
