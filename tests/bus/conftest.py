import contextlib
import subprocess
import tempfile
from pathlib import Path

import pytest
import zmq

from hangwatch.bus.publisher import Publisher
from hangwatch.bus.subscriber import Subscriber
from tests.bus.helpers import PATIENCE


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def socket_path():
    """Not under tmp_path, which can be too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="bus-", dir="/tmp") as folder:
        yield Path(folder) / "incidents.sock"


@pytest.fixture
def ipc(socket_path):
    return f"ipc://{socket_path}"


@pytest.fixture(params=["ipc", "tcp"])
def endpoint(request, ipc):
    return ipc if request.param == "ipc" else "tcp://127.0.0.1:*"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "incidents"


@pytest.fixture
def publish_on(cleanup, store):
    return lambda endpoint, keys=None: cleanup.enter_context(Publisher(endpoint, store, keys))


@pytest.fixture
def subscribe(cleanup):
    return lambda *args, **options: cleanup.enter_context(Subscriber(*args, **options))


@pytest.fixture
def new_socket(cleanup):
    context = zmq.Context()
    cleanup.callback(context.term)

    def make(kind, **options):
        socket = cleanup.enter_context(context.socket(kind))
        for name, value in ({"linger": 0, "rcvtimeo": PATIENCE * 1000} | options).items():
            setattr(socket, name, value)
        return socket

    return make


@pytest.fixture
def plain(new_socket):
    def connect(endpoint, topic=b"incident.", **options):
        socket = new_socket(zmq.SUB, **options)
        socket.subscribe(topic)
        socket.connect(endpoint)
        return socket

    return connect


@pytest.fixture
def start(cleanup, tmp_path):
    def popen(*command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # A suite that a script starts in the background would hand down an ignored SIGINT.
        command = ("env", "--default-signal=INT", *command)
        process = cleanup.enter_context(subprocess.Popen(command, text=True, cwd=tmp_path, **pipes))
        cleanup.callback(process.kill)
        return process

    return popen
