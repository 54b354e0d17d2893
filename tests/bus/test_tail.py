import json
import signal

import psutil
import pytest
import zmq

from hangwatch.bus.journal import MEMORY_BYTES
from hangwatch.bus.keys import generate_keys
from hangwatch.incident.store import encode, new_identity
from tests.bus.helpers import HANGWATCH, incident, write
from tests.support import wait_for


def next_id(tail):
    return json.loads(tail.stdout.readline())["id"]


@pytest.mark.parametrize("restart", [False, True], ids=["one publisher", "restarted"])
def test_stopped_during_10000_incidents_it_gets_each_exactly_once(
    restart, ipc, socket_path, store, publish_on, start
):
    publisher = publish_on(ipc)
    tail = start(*HANGWATCH, "tail", ipc, "--json")
    publisher.publish(write(store, incident("first")))
    assert next_id(tail) == "first"
    tail.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(tail.pid).status() == psutil.STATUS_STOPPED)
    names = [f"{number:05}" for number in range(10_000)]
    padding = "x" * (MEMORY_BYTES // len(names))  # So that some must come from the store.
    for name in names:
        if restart and name == "05000":
            publisher.close()
            wait_for(lambda: not socket_path.exists())
            publisher = publish_on(ipc)
        publisher.publish(write(store, incident(name, summary=padding)))
    tail.send_signal(signal.SIGCONT)
    assert [next_id(tail) for _ in names] == names
    publisher.publish(write(store, incident("last")))
    assert next_id(tail) == "last"


def test_json_is_the_file_on_one_line(ipc, store, publish_on, start):
    record = json.loads(encode(incident("a", summary="two\nlines \x9b"))) | {"newer_field": 1}
    store.mkdir()
    (store / "a.json").write_text(json.dumps(record, indent=1))
    publish_on(ipc)
    line = start(*HANGWATCH, "tail", ipc, "--json").stdout.readline()
    assert json.loads(line) == record
    assert line.rstrip("\n").isprintable()


def test_text_over_curve_until_interrupted(tmp_path, publish_on, start):
    generate_keys(tmp_path / "keys")
    publisher = publish_on("tcp://127.0.0.1:*", tmp_path / "keys")
    publisher.publish(incident("a", summary="rank 1 waits \x1b[2J"))
    tail = start(*HANGWATCH, "tail", publisher.endpoint, "--keys", "keys")
    line = next(line for line in tail.stdout if "rank 1 waits" in line)
    assert r"rank 1 waits \x1b[2J" in line
    tail.send_signal(signal.SIGINT)
    assert "Traceback" not in tail.communicate()[1]
    assert tail.returncode == 130


def test_since_leaves_out_older_incidents(ipc, publish_on, start):
    publisher = publish_on(ipc)
    publisher.publish(incident("old", created_at="2001-01-01T00:00:00Z"))
    publisher.publish(incident("new", created_at=new_identity()[1]))
    assert next_id(start(*HANGWATCH, "tail", ipc, "--json", "--since", "1h")) == "new"


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["nonsense"], "bad endpoint 'nonsense'"),
        (["tcp://127.0.0.1:*"], "give the host and the port"),
        (["tcp://127.0.0.1:1", "--keys", "missing"], "missing has no client.key_secret"),
        (["ipc://none", "--since", "soon"], "--since: "),
    ],
)
def test_bad_input_is_one_line(arguments, reason, start):
    tail = start(*HANGWATCH, "tail", *arguments)
    output, errors = tail.communicate()
    assert (tail.returncode, output, errors.count("\n")) == (125, "", 1)
    assert reason in errors


def test_it_reads_a_plain_pub_socket_too(ipc, new_socket, start):
    relay = new_socket(zmq.XPUB)
    relay.bind(ipc)
    tail = start(*HANGWATCH, "tail", ipc, "--json")
    while relay.recv() != b"\x01incident.":
        pass
    for body in (encode(incident("a")), b"rubbish", encode(incident("a")), encode(incident("b"))):
        relay.send_multipart([b"incident.stall", body])
    assert [next_id(tail), next_id(tail)] == ["a", "b"]
    assert "dropped message" in tail.stderr.readline()
