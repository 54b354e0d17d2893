"""Reads a rank's Flight Recorder from torch's worker server: JSON only, never the pickles."""

import os
import re
import socket
import stat
import struct
import time
from collections import defaultdict

import msgspec

from hangwatch.errors import HangwatchError
from hangwatch.linux import jobfiles
from hangwatch.observe.inside_model import Collective, GroupRecord
from hangwatch.text import shorten

MAX_REPLY_BYTES = 16 << 20
MAX_COLLECTIVES = 48
MAX_GROUPS = 256
_MAX_TENSORS = 16
_MAX_NAME = 100

# gloo and NCCL each keep a recorder of their own, and dump it in the same shape.
_HANDLERS = ("fr_trace_json", "dump_nccl_trace_json")
_POINT_TO_POINT = ("send", "recv", "recvAnySource")
_CREDENTIALS = struct.Struct("iII")


class _Entry(msgspec.Struct):
    process_group: tuple[str, str]
    collective_seq_id: int
    profiling_name: str
    input_sizes: tuple[tuple[int, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    state: str = ""
    retired: bool = False
    is_p2p: bool = False


class _GroupConfig(msgspec.Struct):
    ranks: str = ""


class _Dump(msgspec.Struct):
    entries: tuple[_Entry, ...] = ()
    pg_config: dict[str, _GroupConfig] = {}


def read_recorder(pid: int, socket_path: str, timeout: float) -> tuple[GroupRecord, ...]:
    """The latest collectives of each group. `socket_path` is as the process sees it."""
    deadline = time.monotonic() + timeout
    try:
        replies = [_request(pid, socket_path, handler, deadline) for handler in _HANDLERS]
        if not any(replies):
            raise ValueError("this torch does not serve it as JSON")
        return parse_dumps([reply for reply in replies if reply])
    except TimeoutError:
        reason = f"no answer within {timeout:g}s"
    except OSError as error:
        reason = error.strerror or "its socket is out of reach"
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        reason = shorten(str(error), 200)
    raise HangwatchError(f"cannot read the Flight Recorder of process {pid}: {reason}")


def parse_dumps(replies: list[bytes]) -> tuple[GroupRecord, ...]:
    """One record a group. Where it uses both backends, that of the one with work in hand."""
    dumps = [msgspec.json.decode(reply, type=_Dump) for reply in replies]
    records: dict[str, GroupRecord] = {}
    for dump in dumps:
        entries: defaultdict[str, list[_Entry]] = defaultdict(list)
        for entry in dump.entries:
            if not entry.is_p2p and _operation(entry) not in _POINT_TO_POINT:
                entries[entry.process_group[0]].append(entry)
        # gloo files the ranks of every group under the name "", which tells us nothing.
        for name in filter(None, dict.fromkeys([*entries, *dump.pg_config])):
            record = GroupRecord(
                name=shorten(name, _MAX_NAME),
                ranks=_ranks(dump.pg_config.get(name, _GroupConfig())),
                collectives=tuple(map(_collective, entries[name][-MAX_COLLECTIVES:])),
            )
            if name not in records or _urgency(record) >= _urgency(records[name]):
                records[name] = record
    return tuple(records.values())[:MAX_GROUPS]


def _urgency(record: GroupRecord) -> tuple[bool, bool]:
    return any(not c.finished for c in record.collectives), bool(record.collectives)


def _operation(entry: _Entry) -> str:
    """`all_reduce` from `nccl:all_reduce`, and `send` from `nccl:send 0->1`."""
    return shorten(entry.profiling_name.split(":", 1)[-1].split(" ", 1)[0], _MAX_NAME)


def _collective(entry: _Entry) -> Collective:
    return Collective(
        sequence=entry.collective_seq_id,
        operation=_operation(entry),
        sizes=tuple(size[:_MAX_TENSORS] for size in entry.input_sizes[:_MAX_TENSORS]),
        dtypes=tuple(shorten(dtype, _MAX_NAME) for dtype in entry.input_dtypes[:_MAX_TENSORS]),
        # gloo leaves `state` at "scheduled" for ever.
        finished=entry.retired or entry.state == "completed",
    )


def _ranks(config: _GroupConfig) -> tuple[int, ...]:
    try:
        return msgspec.json.decode(config.ranks, type=tuple[int, ...])
    except msgspec.DecodeError:
        return ()


def _locate(pid: int, socket_path: str) -> int:
    # hangwatch.torch unlinks its socket and keeps a descriptor for it.
    if match := re.fullmatch(r"/proc/self/fd/([0-9]+)", socket_path):
        return os.open(f"/proc/{pid}/fd/{match[1]}", os.O_PATH)
    return jobfiles.locate(pid, socket_path)


def _connect(client: socket.socket, pid: int, socket_path: str) -> None:
    handle = _locate(pid, socket_path)
    try:
        # Merely connecting can start a service, so never do it to another user's socket.
        status = os.fstat(handle)
        if not stat.S_ISSOCK(status.st_mode) or status.st_uid != jobfiles.owner(pid):
            raise ValueError("the path is not a socket of the process's user")
        client.connect(f"/proc/self/fd/{handle}")
    finally:
        os.close(handle)
    credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    if (server := _CREDENTIALS.unpack(credentials)[0]) != pid:
        raise ValueError(f"the socket belongs to process {server}")


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _request(pid: int, socket_path: str, handler: str, deadline: float) -> bytes | None:
    """The reply's body, or None if this torch lacks the handler.

    http.client would not do: its timeout is for each read, so a trickle could hold us for ever.
    """
    reply = bytearray()
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_time_left(deadline))
        _connect(client, pid, socket_path)
        client.sendall(
            f"POST /handler/{handler} HTTP/1.1\r\nHost: localhost\r\n"
            "Content-Length: 0\r\nConnection: close\r\n\r\n".encode()
        )
        while chunk := client.recv(1 << 16):
            reply += chunk
            if len(reply) > MAX_REPLY_BYTES:
                raise ValueError(f"the reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
            client.settimeout(_time_left(deadline))
    head, _, body = bytes(reply).partition(b"\r\n\r\n")
    if not (status := re.match(rb"HTTP/1\.[01] ([0-9]{3})", head)):
        raise ValueError("the reply is not HTTP")
    if status[1] not in (b"200", b"404"):
        raise ValueError(f"the server answered with status {status[1].decode()}")
    return body if status[1] == b"200" else None
