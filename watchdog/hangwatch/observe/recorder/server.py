"""Reads a rank's Flight Recorder from torch's worker server: JSON only, never the pickles."""

import os
import re
import socket
import stat
import struct
import time

import msgspec

from hangwatch.errors import HangwatchError
from hangwatch.linux import jobfiles
from hangwatch.observe.inside_model import GroupRecord
from hangwatch.observe.recorder.entries import Call, Entry, Group, group_records
from hangwatch.text import shorten

MAX_REPLY_BYTES = 16 << 20

# gloo and NCCL each keep a recorder of their own, and dump it in the same shape.
_HANDLERS = ("fr_trace_json", "dump_nccl_trace_json")
_CREDENTIALS = struct.Struct("iII")


class _Entry(msgspec.Struct):
    process_group: tuple[str, str]
    collective_seq_id: int
    profiling_name: str
    pg_id: int = 0
    time_created_ns: float = 0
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


def read_from_server(pid: int, socket_path: str, timeout: float) -> tuple[GroupRecord, ...]:
    """`socket_path` is as the process sees it."""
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
    dumps = [msgspec.json.decode(reply, type=_Dump) for reply in replies]
    entries = (_entry(raw) for dump in dumps for raw in dump.entries if not raw.is_p2p)
    # gloo files the ranks of every group under the name "", which tells us nothing.
    ranks = {name: _ranks(each) for dump in dumps for name, each in dump.pg_config.items() if name}
    return group_records(entries, ranks, ranks)


def _entry(raw: _Entry) -> Entry:
    call = Call(raw.profiling_name, raw.input_sizes, raw.input_dtypes)
    return Entry(
        Group(*raw.process_group, raw.profiling_name.partition(":")[0], raw.pg_id),
        raw.collective_seq_id,
        raw.time_created_ns / 1e9,
        raw.retired,
        raw.state == "completed",
        lambda: call,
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
