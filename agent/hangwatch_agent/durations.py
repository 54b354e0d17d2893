"""How long each user's tests have taken, from one job to the next and across restarts."""

import contextlib
import os
import re
import threading
from array import array
from collections import OrderedDict
from pathlib import PurePosixPath

import msgspec

from hangwatch.cpython.blake import blake2b
from hangwatch.linux import jobfiles
from hangwatch.observe.inside_model import Baseline
from hangwatch.observe.ledger import is_usual_run
from hangwatch.orphans.model import JobRecord

FORMAT_VERSION = 1
LATEST_RUNS = 20
MAX_TESTS = 100_000
_RUN_BYTES = array("f").itemsize
_PROJECT_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")
_MAX_ARGUMENTS = 32
# What is left of a CI job's link names its repository or pipeline.
_RUN_NUMBER = re.compile(r"\d{1,20}/?\Z")


class _File(msgspec.Struct):
    format_version: int
    users: dict[int, dict[bytes, bytes]]


class DurationStore:
    """The latest runs of at most `MAX_TESTS` tests. Any thread may use it.

    A test is known only by a digest, since the file may lie among the incidents. `changes` grows
    with each run that it learns.
    """

    def __init__(self, saved: bytes | None = None) -> None:
        """Raises ValueError or MsgspecError if `saved` is not what `encode` returned."""
        self.changes = 0
        self._lock = threading.Lock()
        self._users: dict[int, OrderedDict[bytes, bytes]] = {}
        if saved is not None:
            file = msgspec.msgpack.decode(saved, type=_File)
            if file.format_version != FORMAT_VERSION:
                raise ValueError(f"its format is version {file.format_version}")
            if any(len(runs) % _RUN_BYTES for t in file.users.values() for runs in t.values()):
                raise ValueError("it is damaged")
            self._users = {uid: OrderedDict(tests) for uid, tests in file.users.items()}
        self._count = sum(map(len, self._users.values()))

    def encode(self) -> bytes:
        with self._lock:
            users = {uid: dict(tests.items()) for uid, tests in self._users.items() if tests}
        return msgspec.msgpack.encode(_File(FORMAT_VERSION, users))

    def baseline(self, uid: int, key: bytes) -> Baseline | None:
        with self._lock:
            runs = array("f", self._users[uid].get(key, b"") if uid in self._users else b"")
        return Baseline.of([seconds for seconds in runs if is_usual_run("passed", seconds)])

    def learn(self, uid: int, key: bytes, seconds: float) -> None:
        with self._lock:
            tests = self._users.setdefault(uid, OrderedDict())
            self._count += key not in tests
            runs = tests.pop(key, b"") + array("f", [seconds]).tobytes()
            tests[key] = runs[-LATEST_RUNS * _RUN_BYTES :]
            self.changes += 1
            while self._count > MAX_TESTS:
                # From the user who has most, so that nobody can push out the others' tests.
                max(self._users.values(), key=len).popitem(last=False)
                self._count -= 1


def _exists(pid: int, path: PurePosixPath) -> bool:
    with contextlib.suppress(OSError):
        os.close(jobfiles.locate(pid, str(path)))
        return True
    return False


def _root_folder(job: JobRecord, cwd: str) -> str:
    """The folder that the job's test ids start from, found much as pytest finds it."""
    pid, words = job.root.pid, job.root.argv[1:_MAX_ARGUMENTS]
    named = (word.partition("::")[0] for word in words if not word.startswith("-"))
    paths = [PurePosixPath(os.path.normpath(os.path.join(cwd, word))) for word in named]
    # The interpreter's first argument is pytest's own script.
    tests = [p for p in paths if p.name not in ("pytest", "py.test") and _exists(pid, p)]
    start = tests[-1] if tests else PurePosixPath(cwd)
    for folder in (start, *start.parents):
        if any(_exists(pid, folder / name) for name in _PROJECT_FILES):
            return str(folder)
    if start.is_relative_to(cwd):
        return cwd
    return str(start.parent if start.suffix == ".py" else start)


class JobDurations:
    """The part of the store that belongs to one job's user and project."""

    def __init__(self, store: DurationStore, job: JobRecord) -> None:
        self._store, self._uid = store, job.root.uid
        link = job.origin.job.ci.url if job.origin.job.ci else None
        cwd = job.root.cwd or "/"
        self._project = (cwd, _root_folder(job, cwd), _RUN_NUMBER.sub("", link or ""))

    def _key(self, test: str) -> bytes:
        text = "\0".join((*self._project, test)).encode(errors="backslashreplace")
        return blake2b(text, digest_size=12).digest()

    def baseline(self, test: str) -> Baseline | None:
        return self._store.baseline(self._uid, self._key(test))

    def learn(self, test: str, seconds: float) -> None:
        self._store.learn(self._uid, self._key(test), seconds)
