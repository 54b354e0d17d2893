"""Nothing lost and nothing repeated."""

import os
import signal

import msgspec
import pytest
import zmq

from hangwatch.bus import journal, protocol
from hangwatch.bus import subscriber as subscriber_module
from hangwatch.incident.store import encode
from tests.bus.helpers import PATIENCE, PUBLISH, become_live, incident, take, write
from tests.support import wait_for


def test_a_late_subscriber_gets_the_store_oldest_first_and_then_each_write(
    endpoint, store, publish_on, subscribe
):
    for age, name in enumerate("cab"):
        write(store, incident(name, revision=2))
        os.utime(store / f"{name}.json", (age, age))
    publisher = publish_on(endpoint)
    publisher.publish(write(store, incident("d")))
    subscriber = subscribe(publisher.endpoint)
    assert take(subscriber, 4) == [("c", 2), ("a", 2), ("b", 2), ("d", 1)]
    for revision in (2, 3):
        publisher.publish(write(store, incident("d", revision=revision)))
    deliveries = [subscriber.receive(PATIENCE) for _ in range(2)]
    assert [(each.sequence, each.incident.revision) for each in deliveries] == [(5, 2), (6, 3)]


def test_a_kill_between_write_and_publication_loses_nothing(endpoint, store, start, subscribe):
    first = start(*PUBLISH, endpoint, store)
    endpoint = first.stdout.readline().strip()
    subscriber = subscribe(endpoint)
    print("a", file=first.stdin, flush=True)
    before = subscriber.receive(PATIENCE)
    first.communicate("fatal\n")
    assert first.returncode == -signal.SIGKILL
    print("b", file=start(*PUBLISH, endpoint, store).stdin, flush=True)
    after = [subscriber.receive(PATIENCE) for _ in range(2)]
    assert [each.incident.id for each in (before, *after)] == ["a", "fatal", "b"]
    assert before.publisher != after[0].publisher == after[1].publisher


def test_a_new_subscriber_goes_on_from_what_an_earlier_one_saw(ipc, store, publish_on, subscribe):
    publisher = publish_on(ipc)
    for record in (incident("a"), incident("b"), incident("a", revision=2)):
        publisher.publish(write(store, record))
    with subscribe(ipc) as first:
        assert take(first, 1) == [("a", 1)]
    assert take(subscribe(ipc, seen=first.seen), 2) == [("b", 1), ("a", 2)]


def test_closing_delivers_to_a_subscriber_that_is_busy(endpoint, store, publish_on, subscribe):
    publisher = publish_on(endpoint)
    subscriber = subscribe(publisher.endpoint)
    become_live(subscriber)
    for number in range(4):
        publisher.publish(write(store, incident(number, summary="x" * (journal.BATCH_BYTES // 2))))
    publisher.close()
    assert take(subscriber, 4) == [(str(number), 1) for number in range(4)]


def test_what_was_pruned_before_its_delivery_is_reported(ipc, store, publish_on, subscribe):
    for name in "ab":
        write(store, incident(name))
    publish_on(ipc)
    (store / "a.json").unlink()
    notices = []
    subscriber = subscribe(ipc, on_notice=notices.append)
    assert take(subscriber, 1) == [("b", 1)]
    assert subscriber.gaps == 1
    assert "missed incidents that are no longer in the publisher's store" in notices


def test_damage_in_the_store_costs_only_that_file(ipc, store, tmp_path, publish_on, subscribe):
    for name in ("link", "pipe", "cut"):
        write(store, incident(name))
    publisher = publish_on(ipc)
    (tmp_path / "private").write_bytes(encode(incident("private")))
    (store / "link.json").unlink()
    (store / "link.json").symlink_to(tmp_path / "private")
    (store / "pipe.json").unlink()
    os.mkfifo(store / "pipe.json")
    os.truncate(store / "cut.json", 20)
    publisher.publish(write(store, incident("whole")))
    subscriber = subscribe(ipc)
    assert take(subscriber, 1) == [("whole", 1)]
    assert (subscriber.dropped, subscriber.gaps) == (1, 1)


def test_silence_is_noticed_and_outlived(ipc, store, start, subscribe, monkeypatch):
    monkeypatch.setattr(subscriber_module, "SILENCE_SECONDS", 1.5)
    process = start(*PUBLISH, ipc, store)
    notices = []
    subscriber = subscribe(ipc, on_notice=notices.append)
    become_live(subscriber)
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: subscriber.receive(0.05) is None and not subscriber.is_live)
    print("a", file=process.stdin, flush=True)
    process.send_signal(signal.SIGCONT)
    assert take(subscriber, 1) == [("a", 1)]
    assert notices[-2:] == [f"no answer from {ipc}; still trying", f"{ipc} answers"]


def test_an_idle_publisher_answers_each_request(ipc, publish_on, new_socket):
    """The exchange as docs/stream.md gives it, from a socket that knows nothing else of ours."""
    publish_on(ipc)
    socket = new_socket(zmq.XSUB)
    socket.connect(ipc)
    publishers = ["0" * 16]
    for serial in range(2):
        socket.send(f"\x01hangwatch.1 00112233aabbccdd {publishers[-1]} 0 {serial}".encode())
        topic, header = socket.recv_multipart()
        batch = msgspec.json.decode(header)
        assert topic == b"hangwatch.1 00112233aabbccdd"
        publishers.append(batch.pop("publisher"))
        assert batch == {"after": 0, "through": 0, "head": 0, "sequences": [], "gap": False}
    assert publishers[0] != publishers[1] == publishers[2]


@pytest.mark.parametrize(
    "frames",
    [
        [],
        [b"\xff"],
        [b'{"publisher": "x", "after": 0, "through": 0, "head": 0}'],
        [b'{"publisher": "aaaaaaaaaaaaaaaa", "after": 0, "through": 2, "head": 1}'],
        [b'{"publisher": "aaaaaaaaaaaaaaaa", "after": 0, "through": 1, "head": 1}', b"{}"],
    ],
)
def test_the_subscriber_counts_and_drops_malformed_batches(frames, ipc, new_socket, subscribe):
    server = new_socket(zmq.XPUB, xpub_manual=1)
    server.bind(ipc)
    subscriber = subscribe(ipc)
    topic = wait_for(lambda: protocol.Request.decode(server.recv()[1:])).reply_topic
    server.subscribe(topic)
    server.send_multipart([topic, *frames])
    batch = protocol.Batch(publisher="b" * 16, after=0, through=1, head=1, sequences=(1,))
    server.send_multipart([topic, msgspec.json.encode(batch), encode(incident("a"))])
    assert take(subscriber, 1) == [("a", 1)]
    assert subscriber.dropped == 1
