"""Which endpoints are accepted, and who owns an ipc path."""

import os
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hangwatch.bus.endpoints import parse_endpoint
from hangwatch.errors import HangwatchError
from tests.bus.helpers import incident, take


def leave_stale(path):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "expected ipc://PATH or tcp://HOST:PORT"),
        ("127.0.0.1:5555", "expected ipc://PATH or tcp://HOST:PORT"),
        ("inproc://x", "expected ipc://PATH or tcp://HOST:PORT"),
        ("tcp://127.0.0.1", "expected ipc://PATH or tcp://HOST:PORT"),
        ("tcp://127.0.0.1:1;0.0.0.0:2", "expected ipc://PATH or tcp://HOST:PORT"),
        ("tcp://127.0.0.1:65536", "highest port"),
        ("ipc://", "expected a file's path"),
        ("ipc://a\0b", "expected a file's path"),
        ("ipc://@abstract", "no permissions"),
        ("ipc:///" + "é" * 54, r"too long \(109 bytes; the limit is 107\)"),
    ],
)
def test_a_bad_endpoint_is_named(text, reason):
    with pytest.raises(HangwatchError, match=reason):
        parse_endpoint(text)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.9.9.9", "localhost", "lo", "[::1]"])
def test_loopback(host):
    assert parse_endpoint(f"tcp://{host}:1").is_loopback


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "192.0.2.1", "eth0", "127.0.0.1.invalid"])
def test_beyond_loopback(host):
    assert not parse_endpoint(f"tcp://{host}:1").is_loopback


def test_the_longest_path_works(socket_path, publish_on, subscribe):
    endpoint = "ipc://" + str(socket_path).ljust(107, "x")
    publish_on(endpoint).publish(incident("a"))
    assert take(subscribe(endpoint), 1) == [("a", 1)]


def test_a_second_publisher_cannot_take_over(endpoint, publish_on, subscribe):
    first = publish_on(endpoint)
    with pytest.raises(HangwatchError, match="already in use"):
        publish_on(first.endpoint)
    first.publish(incident("a"))
    assert take(subscribe(first.endpoint), 1) == [("a", 1)]


def test_of_publishers_that_start_together_one_gets_a_stale_path(
    ipc, socket_path, publish_on, subscribe
):
    leave_stale(socket_path)
    together = threading.Barrier(6)

    def race(_):
        together.wait()
        try:
            return publish_on(ipc)
        except HangwatchError:
            return None

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(race, range(6)))
    winner.publish(incident("a"))
    assert take(subscribe(ipc), 1) == [("a", 1)]


def test_a_file_at_the_path_is_left_alone(ipc, socket_path, publish_on, subscribe):
    socket_path.write_text("precious")
    for attempt in (publish_on, subscribe):
        with pytest.raises(HangwatchError, match="not a socket"):
            attempt(ipc)
    assert socket_path.read_text() == "precious"


def test_a_missing_folder_is_named(socket_path, publish_on):
    with pytest.raises(HangwatchError, match=f"there is no folder {socket_path}$"):
        publish_on(f"ipc://{socket_path}/inner")


def test_closing_spares_a_successors_socket(ipc, socket_path, publish_on, subscribe):
    first = publish_on(ipc)
    socket_path.unlink()
    publish_on(ipc).publish(incident("a"))
    first.close()
    assert take(subscribe(ipc), 1) == [("a", 1)]


@pytest.mark.parametrize("umask", [0, 0o277])
def test_the_socket_is_private_and_the_umask_untouched(
    umask, ipc, socket_path, publish_on, monkeypatch, cleanup
):
    cleanup.callback(os.umask, os.umask(umask))
    monkeypatch.delattr(os, "umask")
    publish_on(ipc)
    assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
def test_another_user_is_told_why_it_cannot_subscribe(ipc, socket_path, publish_on, subscribe):
    socket_path.parent.chmod(0o755)
    publish_on(ipc)
    os.seteuid(65534)
    try:
        with socket.socket(socket.AF_UNIX) as client, pytest.raises(PermissionError):
            client.connect(str(socket_path))
        with pytest.raises(HangwatchError, match="permission denied; run as the publisher's user"):
            subscribe(ipc)
    finally:
        os.seteuid(0)
