"""CURVE and the allow-list."""

import os
import shutil
import stat
import subprocess
import sys

import pytest
import zmq
import zmq.auth

from hangwatch.bus.keys import client_keys, generate_keys, server_keys
from hangwatch.bus.sockets import Dialer, Listener
from hangwatch.errors import HangwatchError
from tests.bus.helpers import HANGWATCH, PATIENCE, PROGRAMS, incident, join, take
from tests.support import wait_for

LOOPBACK = "tcp://127.0.0.1:*"


@pytest.fixture
def keys(tmp_path):
    generate_keys(tmp_path / "keys", ["node1", "node2"])
    return tmp_path / "keys"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_keygen_writes_private_files_and_replaces_none(tmp_path):
    def keygen(*names):
        command = [*HANGWATCH, "keygen", "keys", *names]
        return subprocess.check_output(command, cwd=tmp_path, umask=0, text=True)

    assert "Move keys/clients/node1 to node1" in keygen("node1")
    folder = tmp_path / "keys"
    before = contents(folder)
    assert "node1 is already allowed" in keygen("node1", "node2")
    assert before.items() < contents(folder).items()
    for path in (folder, *folder.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "a\n"])
def test_a_bad_client_name_writes_nothing(name, tmp_path):
    with pytest.raises(HangwatchError, match="bad client name"):
        generate_keys(tmp_path / "keys", ["good", name])
    assert not (tmp_path / "keys").exists()


def test_a_client_can_also_be_a_server(keys):
    node = keys / "clients" / "node1"
    before = client_keys(node)
    generate_keys(node, ["laptop"])
    assert client_keys(node) == before
    assert client_keys(node / "clients" / "laptop")[1] == server_keys(node).public != before[1]


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]"])
def test_beyond_loopback_without_keys_says_how_to_make_them(host, publish_on):
    with pytest.raises(HangwatchError, match=r"needs CURVE keys.*hangwatch keygen DIR"):
        publish_on(f"tcp://{host}:5555")


def test_connecting_beyond_loopback_needs_keys_too():
    with pytest.raises(HangwatchError, match=r"needs CURVE keys.*hangwatch keygen DIR NAME"):
        Dialer("tcp://192.0.2.1:5555", None, max_bytes=1024)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (shutil.rmtree, "has no server.key_secret; make the keys: hangwatch keygen"),
        (lambda keys: shutil.rmtree(keys / "allowed"), "allows no client"),
        (lambda keys: (keys / "server.key_secret").write_text("junk"), "no valid secret-key"),
        (lambda keys: (keys / "server.key_secret").chmod(0o644), "chmod 600"),
    ],
)
def test_unusable_keys_bind_nothing(damage, reason, keys, publish_on):
    damage(keys)
    with pytest.raises(HangwatchError, match=reason):
        publish_on(LOOPBACK, keys)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_file_saved_on_windows_reads_the_same(encoding, keys):
    before, path = server_keys(keys), keys / "server.key_secret"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert server_keys(keys) == before


def test_a_newline_appended_to_a_utf_16_key_file_does_no_harm(keys):
    before, path = server_keys(keys), keys / "server.key_secret"
    path.write_bytes(path.read_text().encode("utf-16") + b"\n")
    assert server_keys(keys) == before


def test_allowed_clients_are_served(keys, publish_on, subscribe, plain):
    (keys / "allowed" / "damaged.key").write_text("junk")
    os.mkfifo(keys / "allowed" / "pipe.key")
    publisher = publish_on(LOOPBACK, keys)
    generate_keys(keys, ["later"])
    node = keys / "clients" / "node1"
    public, secret = zmq.auth.load_certificate(node / "client.key_secret")
    server, _ = zmq.auth.load_certificate(node / "server.key")
    curve = {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server}
    join(publisher, plain(publisher.endpoint, **curve))
    for folder in (keys, node, keys / "clients" / "later"):
        assert take(subscribe(publisher.endpoint, folder), 2) == [("hello", 1), ("joined", 1)]
    assert publisher.refused == 0


def test_a_wrong_key_is_refused_though_it_knows_the_servers(keys, tmp_path, publish_on, subscribe):
    publisher = publish_on(LOOPBACK, keys)
    publisher.publish(incident("a"))
    generate_keys(stranger := tmp_path / "stranger")
    shutil.copy(keys / "server.key", stranger)
    with pytest.raises(HangwatchError, match="refused this key"):
        subscribe(publisher.endpoint, stranger).receive(PATIENCE)
    assert publisher.refused >= 1


def test_deleting_a_key_shuts_its_client_out_for_good(keys, tmp_path, publish_on, subscribe):
    publisher = publish_on(LOOPBACK, keys)
    publisher.publish(incident("a"))
    node = shutil.copytree(keys / "clients" / "node1", tmp_path / "node1")
    assert take(subscribe(publisher.endpoint, node), 1) == [("a", 1)]
    (keys / "allowed" / "node1.key").unlink()
    generate_keys(keys, ["node1"])
    with pytest.raises(HangwatchError, match="refused this key"):
        subscribe(publisher.endpoint, node).receive(PATIENCE)


@pytest.mark.parametrize("has_keys", [False, True], ids=["no keys", "another server's keys"])
def test_a_failing_handshake_gets_nothing_but_a_hint(
    has_keys, keys, tmp_path, publish_on, subscribe, monkeypatch
):
    monkeypatch.setattr("hangwatch.bus.subscriber.SILENCE_SECONDS", 0.3)
    publisher = publish_on(LOOPBACK, keys)
    publisher.publish(incident("a"))
    generate_keys(other := tmp_path / "other")
    notices = []
    client = subscribe(publisher.endpoint, other if has_keys else None, on_notice=notices.append)

    def is_hinted():
        assert client.receive(0.05) is None
        return any("check --keys" in notice for notice in notices)

    wait_for(is_hinted)


def test_a_router_learns_which_allowed_client_sent_a_frame(keys, cleanup):
    listener = Listener(zmq.ROUTER, LOOPBACK, keys, max_bytes=1024)
    cleanup.callback(listener.close)
    dialer = Dialer(listener.endpoint, keys / "clients" / "node2", max_bytes=1024)
    with zmq.Context() as context, dialer.socket(context, zmq.DEALER) as dealer:
        dialer.connect(dealer)
        dealer.send(b"report")
        assert listener.socket.poll(PATIENCE * 1000)
    _, frame = listener.socket.recv_multipart(copy=False)
    assert (frame.bytes, frame["User-Id"]) == (b"report", "node2")


def test_keys_open_every_address_of_a_private_network(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("needs a network namespace")
    command = [*isolated, sys.executable, PROGRAMS / "over_every_address.py", tmp_path]
    assert subprocess.check_output(command, text=True) == "a\n"
