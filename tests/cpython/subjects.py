"""Real interpreters to read.

Those of pyenv, of the system and in .venv/tools are found. READER_PYTHONS may have more, as
patterns separated by colons.
"""

import contextlib
import glob
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from hangwatch.cpython.interpreter import find_interpreter
from tests.support import ROOT, Sandbox, wait_for

MINORS = range(9, 15)
PYENV = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
_PATTERNS = (
    sys.executable,
    "/usr/bin/python3",
    f"{PYENV}/versions/3.*[0-9]/bin/python",
    f"{ROOT}/.venv/tools/python3.*/bin/python",
    *os.environ.get("READER_PYTHONS", "").split(":"),
)


def installed():
    """The minor version of each interpreter, by its path."""
    paths = {os.path.realpath(path) for pattern in _PATTERNS for path in glob.glob(pattern)}
    matches = (re.search(r"/python3\.(\d+)$", path) for path in sorted(paths))
    return {match.string: int(match[1]) for match in matches if match}


def _parameters():
    found = installed()
    for minor in MINORS:
        paths = [path for path in found if found[path] == minor]
        for path in paths:
            yield pytest.param(path, id=f"3.{minor}-{Path(path).parent.parent.name}")
        if not paths:
            yield pytest.param(None, id=f"3.{minor}", marks=pytest.mark.skip("not installed"))


PYTHONS = list(_parameters())


class Subject:
    """An interpreter that runs what it is sent."""

    def __init__(self, sandbox, python, env=None):
        program = Path(__file__).with_name("programs") / "subject.py"
        self._process = sandbox.start(python, "-S", program, stdout=subprocess.PIPE, env=env)
        self.pid = self._process.pid
        self.minor = self.evaluate("sys.version_info[1]")
        self.interpreter = find_interpreter(self.pid)
        self.open = self.interpreter.open

    def _send(self, mode, source):
        self._process.stdin.write(json.dumps([mode, source]).encode() + b"\n")
        self._process.stdin.flush()
        value, error = json.loads(self._process.stdout.readline())
        assert error is None, error
        return value

    def run(self, source):
        self._send("exec", textwrap.dedent(source))

    def evaluate(self, expression):
        return self._send("eval", expression)

    def address(self, expression):
        return self.evaluate(f"keep({expression})")

    def ask(self, question, expression, *arguments, **options):
        """A method of `Heap`, applied to the expression's value in a look of its own."""
        address = self.address(expression)
        with self.open() as heap:
            return getattr(heap, question)(address, *arguments, **options)

    def park(self, call):
        """The identifier of a thread that has made the call, and is now asleep in `park`."""
        ident = self.evaluate(f"parked(lambda: {call})")
        self.settle()
        return ident

    def settle(self):
        def is_asleep():
            stats = Path(f"/proc/{self.pid}/task").glob("*/stat")
            return all(stat.read_text().rpartition(") ")[2][0] == "S" for stat in stats)

        wait_for(is_asleep, "every thread to sleep")


def thread_of(heap, ident):
    return next(thread for thread in heap.threads() if thread.ident == ident)


def frame_of(heap, ident, name):
    return next(frame for frame in thread_of(heap, ident).frames if frame.code.name == name)


@pytest.fixture(scope="module", params=PYTHONS)
def python(request):
    return request.param


@pytest.fixture(scope="module")
def subject(python, tmp_path_factory):
    """Shared by a module's tests, so they may leave only sleeping threads in it."""
    with contextlib.closing(Sandbox(tmp_path_factory.mktemp("subject").resolve())) as sandbox:
        yield Subject(sandbox, python)
