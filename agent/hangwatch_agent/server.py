"""Answers `status`, `collect` and `reap`. Anybody may ask, and learns only of their own jobs."""

import contextlib
import errno
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from hangwatch.bus import control
from hangwatch.bus.control import Question, Recollection, Status
from hangwatch.bus.ipc import OwnedSocket
from hangwatch.errors import HangwatchError
from hangwatch.incident.model import CiJob
from hangwatch.orphans.model import Roster
from hangwatch_agent.archive import Archive

MAX_QUESTION_BYTES = 8192
MAX_CONNECTIONS_PER_USER = 32
QUESTION_SECONDS = 5.0


def bind_control(runtime_dir: Path) -> OwnedSocket:
    path = runtime_dir / control.socket_name()
    try:
        return OwnedSocket(path, 0o666)
    except OSError as error:
        is_taken = error.errno == errno.EADDRINUSE
        reason = "another agent is running" if is_taken else error.strerror or error
        raise HangwatchError(f"cannot listen at {path}: {reason}; see --runtime-dir") from None


def _read_question(connection: socket.socket) -> Question:
    deadline, data = time.monotonic() + QUESTION_SECONDS, b""
    while b"\n" not in data and len(data) < MAX_QUESTION_BYTES:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (more := connection.recv(MAX_QUESTION_BYTES)):
            break
        data += more
    return msgspec.json.decode(data, type=Question)


def _is_asked_for(ci: CiJob | None, asked: CiJob | None) -> bool:
    """A container may have been given only some of the variables, so the link does not count,
    and the leg only where both have one."""
    if asked is None or ci is None:
        return asked is None
    is_other_leg = bool(ci.leg and asked.leg and ci.leg != asked.leg)
    return (ci.system, ci.id) == (asked.system, asked.id) and not is_other_leg


class Server:
    def __init__(
        self,
        listener: socket.socket,
        archive: Archive,
        status: Callable[[], Status],
        recollection: Callable[[], Recollection],
    ) -> None:
        self._listener, self._archive = listener, archive
        self._status, self._recollection = status, recollection
        self._connections: Counter[int] = Counter()
        self._lock = threading.Lock()
        listener.setblocking(True)
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                self._admit(self._listener.accept()[0])
            except (OSError, RuntimeError):  # Out of descriptors or threads, for now.
                time.sleep(0.2)

    def _admit(self, connection: socket.socket) -> None:
        uid = control.peer_uid(connection)
        with self._lock:
            if self._connections[uid] >= MAX_CONNECTIONS_PER_USER:
                connection.close()
                return
            threading.Thread(target=self._serve, args=(connection, uid), daemon=True).start()
            self._connections[uid] += 1

    def _serve(self, connection: socket.socket, uid: int) -> None:
        try:
            with (
                connection,
                contextlib.suppress(OSError, ValueError, msgspec.MsgspecError, RecursionError),
            ):
                question = _read_question(connection)
                connection.settimeout(control.TIMEOUT_SECONDS)
                for answer in self._answers(question, uid):
                    connection.sendall(answer + b"\n")
                connection.sendall(b"\n")
        finally:
            with self._lock:
                self._connections[uid] -= 1

    def _answers(self, question: Question, uid: int) -> Iterator[bytes]:
        def may_see(owner: int | None) -> bool:
            return uid in (0, os.geteuid(), owner)

        if question.ask == "status":
            status = self._status()
            yield msgspec.json.encode(
                msgspec.structs.replace(
                    status,
                    jobs=tuple(job for job in status.jobs if may_see(job.job.uid)),
                    orphans=tuple(orphan for orphan in status.orphans if may_see(orphan.uid)),
                )
            )
        elif question.ask == "roster":
            known = self._recollection()
            jobs = {key: job for key, job in known.roster.jobs.items() if may_see(job.root.uid)}
            members = {pid: m for pid, m in known.roster.members.items() if m.job in jobs}
            yield msgspec.json.encode(msgspec.structs.replace(known, roster=Roster(jobs, members)))
        else:
            for entry in self._archive.entries():
                if may_see(entry.uid) and _is_asked_for(entry.ci, question.ci):
                    with contextlib.suppress(FileNotFoundError):
                        yield msgspec.json.format(self._archive.read(entry.id), indent=-1)
