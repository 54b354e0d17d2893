import contextlib
import functools
import json
import os
import socket
import threading

import pytest

from hangwatch.errors import HangwatchError
from hangwatch.observe.inside_model import Collective, GroupRecord
from hangwatch.observe.recorder import server as recorder_server
from hangwatch.observe.recorder.entries import MAX_COLLECTIVES
from hangwatch.observe.recorder.server import parse_dumps, read_from_server
from tests.injob.jobs import PATIENCE, PROGRAMS, finish, paused, resume, wait_for

OK = b"HTTP/1.1 200 OK\r\n\r\n"


def test_hung_ranks_show_who_is_behind(jobs):
    (temporary := jobs.folder / ("long" * 30)).mkdir()
    code = f"import runpy; runpy.run_path({str(PROGRAMS / 'recorded_ranks.py')!r})"
    job = jobs.python(code, env={"TMPDIR": str(temporary)})
    behind = paused(job)

    def collectives(pid):
        (group,) = read_from_server(pid, jobs.channel(pid).read().recorder_socket, PATIENCE)
        return group.collectives

    wait_for(lambda: collectives(job.pid)[-1].operation == "broadcast")
    # gloo wakes the caller before it marks the entry.
    wait_for(lambda: all(each.finished for each in collectives(behind)))
    ahead = collectives(job.pid)
    assert len(collectives(behind)) == MAX_COLLECTIVES
    assert (ahead[-1].sizes, ahead[-1].dtypes, ahead[-1].finished) == (
        ((3, 4),),
        ("Double",),
        False,
    )
    assert ahead[-1].sequence > 60
    assert collectives(behind)[-1] == Collective(
        sequence=60, operation="all_reduce", sizes=((2,),), dtypes=("Float",), finished=True
    )
    assert not list(temporary.glob("hangwatch*"))


def test_the_jobs_own_server_is_read_and_ours_does_not_hold_up_exit(jobs):
    job = jobs.python(
        "from torch.distributed.elastic.control_plane import _worker_server\n"
        "import torch.distributed as dist, torch\n"
        "hangwatch.torch.enable()\n"
        "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)\n"
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 2)\n"
        "with _worker_server('own.sock'): dist.barrier(); pause()\n"
        "dist.destroy_process_group()"
    )
    (group,) = read_from_server(paused(job), "own.sock", PATIENCE)
    assert [collective.operation for collective in group.collectives] == ["barrier"]
    resume(job)
    finish(job)
    assert job.returncode == 0


@pytest.mark.parametrize(
    ("stand_in", "reason"),
    [("None", "import of torch"), ("Namespace(_C=None, __version__='2.1')", "torch 2.1 has no")],
)
def test_says_once_that_it_cannot(jobs, stand_in, reason):
    job = jobs.python(
        f"from argparse import Namespace; sys.modules['torch'] = {stand_in}\n"
        "hangwatch.torch.enable(); hangwatch.torch.enable()"
    )
    (line,) = finish(job).splitlines()
    assert line.startswith(f"hangwatch: going on without the Flight Recorder: {reason}")
    assert job.returncode == 0


def test_nccl_dump():
    def entry(sequence, name, **more):
        group = ["7", "tensor_parallel"]
        return {
            "process_group": group,
            "collective_seq_id": sequence,
            "profiling_name": name,
        } | more

    gloo = {"pg_config": {"": {"ranks": "[]"}}, "entries": [entry(9, "gloo:barrier", retired=True)]}
    nccl = {
        "pg_config": {"7": {"ranks": "[2, 3]"}, "8": {"ranks": "[3]"}},
        "entries": [
            entry(1, "nccl:all_reduce", state="completed"),
            entry(1, "nccl:send 0->1", is_p2p=True),
            entry(1, "nccl:coalesced", is_p2p=True),
            entry(2, "nccl:broadcast", state="started"),
        ],
    }
    collectives = (
        Collective(sequence=1, operation="all_reduce", finished=True),
        Collective(sequence=2, operation="broadcast"),
    )
    barrier = Collective(sequence=9, operation="barrier", finished=True)
    seventh = functools.partial(GroupRecord, name="7", ranks=(2, 3), description="tensor_parallel")
    assert parse_dumps([json.dumps(dump).encode() for dump in (gloo, nccl)]) == (
        seventh(backend="gloo", collectives=(barrier,)),
        GroupRecord(name="8", ranks=(3,)),
        seventh(backend="nccl", collectives=collectives),
    )


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("server.sock")
        listener.listen()
        yield listener


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"\x80\x04pickle", "not HTTP"),
        (OK + b"\x80\x04pickle", "malformed"),
        (OK + b'{"entries": [1]}', "Expected `object`"),
        (OK + b'{"x":' + b"[" * 90_000, "recursion"),
        (OK + b" " * 200_000, "larger than"),
        (b"HTTP/1.1 404 Not Found\r\n\r\n", "does not serve it"),
        (b"HTTP/1.1 500 Oops\r\n\r\n", "status 500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_replies_give_their_reason(server, monkeypatch, reply, reason):
    def answer():
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(reply)

    monkeypatch.setattr(recorder_server, "MAX_REPLY_BYTES", 100_000)
    (thread := threading.Thread(target=answer)).start()
    try:
        with pytest.raises(HangwatchError, match=reason):
            read_from_server(os.getpid(), "server.sock", PATIENCE)
    finally:
        server.shutdown(socket.SHUT_RDWR)
        thread.join()


def test_a_silent_server_meets_the_deadline(server):
    with pytest.raises(HangwatchError, match=r"no answer within 0\.05s"):
        read_from_server(os.getpid(), "server.sock", 0.05)


def test_only_the_processs_own_socket_is_asked(jobs, server):
    pid = paused(jobs.python("pause()"))
    for path, reason in [
        ("server.sock", f"belongs to process {os.getpid()}"),
        ("missing.sock", "No such file"),
        ("/proc/self/fd/0", "not a socket"),
    ]:
        with pytest.raises(HangwatchError, match=reason):
            read_from_server(pid, path, PATIENCE)
    with server.accept()[0] as client:
        assert client.recv(1) == b""
