"""What an ordinary SUB socket sees, and what the program that publishes can rely on."""

import signal
import threading
from pathlib import Path

import pytest
import zmq

from hangwatch.bus import protocol
from hangwatch.bus.publisher import MAX_FRAME_BYTES
from hangwatch.incident.store import encode, save
from tests.bus.helpers import PATIENCE, PUBLISH, become_live, incident, join, take
from tests.support import wait_for


@pytest.mark.parametrize("topic", [b"", b"incident."])
def test_only_topic_and_file_arrive_beside_a_reliable_subscriber(
    endpoint, topic, store, publish_on, plain, subscribe
):
    publisher = publish_on(endpoint)
    socket = plain(publisher.endpoint, topic)
    join(publisher, socket)
    subscriber = subscribe(publisher.endpoint)
    assert take(subscriber, 2) == [("hello", 1), ("joined", 1)]
    for record in (incident("a"), incident("a", revision=2), incident("b", kind="orphans")):
        path = save(store, record)
        publisher.publish(record)
        assert subscriber.receive(PATIENCE).data == path.read_bytes()
        assert socket.recv_multipart() == [f"incident.{record.kind}".encode(), path.read_bytes()]


def test_a_subscriber_to_one_kind_gets_only_that(ipc, publish_on, plain):
    publisher = publish_on(ipc)
    socket = plain(ipc, b"incident.stall")
    join(publisher, socket)
    publisher.publish(incident("a", kind="orphans"))
    publisher.publish(incident("b"))
    assert socket.recv_multipart() == [b"incident.stall", encode(incident("b"))]


def test_subscribers_that_were_there_first_get_a_short_run(
    endpoint, store, publish_on, plain, subscribe, start
):
    with publish_on(endpoint) as earlier:
        endpoint = earlier.endpoint
    socket, subscriber = plain(endpoint), subscribe(endpoint)
    assert start(*PUBLISH, endpoint, store).communicate("a\n") == (f"{endpoint}\n", "")
    assert socket.recv_multipart() == [b"incident.stall", (store / "a.json").read_bytes()]
    assert take(subscriber, 1) == [("a", 1)]


def test_the_store_is_not_created_or_needed(ipc, store, publish_on, subscribe):
    publish_on(ipc).publish(incident("a"))
    assert take(subscribe(ipc), 1) == [("a", 1)]
    assert not store.exists()


def test_threads_may_publish_together(ipc, publish_on, subscribe):
    publisher = publish_on(ipc)

    def publish_many(thread):
        for number in range(200):
            publisher.publish(incident(f"{thread}-{number}"))

    threads = [threading.Thread(target=publish_many, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    taken = take(subscribe(ipc), 800)
    for thread in threads:
        thread.join()
    for name in "abcd":
        assert [id_ for id_, _ in taken if id_[0] == name] == [f"{name}-{n}" for n in range(200)]


def test_an_incident_that_cannot_be_encoded_does_not_end_the_stream(ipc, publish_on, subscribe):
    publisher = publish_on(ipc)
    publisher.publish(incident("bad", summary=object()))
    publisher.publish(incident("not-utf8", summary="\udcff"))
    publisher.publish(incident("good"))
    assert take(subscribe(ipc), 2) == [("not-utf8", 1), ("good", 1)]
    assert publisher.dropped == 1


def test_closing_leaves_nothing_behind_though_nobody_reads(
    ipc, socket_path, publish_on, plain, subscribe
):
    threads = set(threading.enumerate())
    publisher = publish_on(ipc)
    become_live(subscribe(ipc))
    join(publisher, plain(ipc, rcvhwm=1))
    for number in range(50):
        publisher.publish(incident(number, summary="x" * 100_000))
    publisher.close()
    wait_for(lambda: set(threading.enumerate()) <= threads)
    assert list(socket_path.parent.iterdir()) == []
    publisher.publish(incident("late"))
    publisher.close()


def test_its_thread_takes_no_signals(ipc, publish_on):
    threads = set(threading.enumerate())
    publish_on(ipc)
    (thread,) = set(threading.enumerate()) - threads
    status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
    blocked = int(status.split("SigBlk:")[1].split()[0], 16)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        assert blocked >> (number - 1) & 1
        assert number not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_malformed_and_oversized_messages_are_counted_and_harm_nobody(
    endpoint, publish_on, new_socket, plain, subscribe
):
    publisher = publish_on(endpoint)
    subscriber = subscribe(publisher.endpoint)
    become_live(subscriber)
    sender = new_socket(zmq.XSUB)
    sender.connect(publisher.endpoint)
    messages = [
        b"",
        b"\xff\xfe not a subscription",
        b"x" * 10_000,
        b"\x01" + b"x" * (protocol.MAX_REQUEST_BYTES + 1),
        b"\x01" + protocol.RELIABLE_TOPIC + b"nonsense",
        b"\x01" + protocol.Request("a" * 16, "b" * 16, -1, 0).encode(),
    ]
    for message in messages:
        sender.send(message)
    socket = plain(publisher.endpoint)
    wait_for(lambda: publisher.dropped >= len(messages))
    join(publisher, socket)
    assert take(subscriber, 2) == [("hello", 1), ("joined", 1)]
    assert publisher.dropped == len(messages)


def test_a_peer_that_sends_a_huge_frame_is_disconnected(ipc, publish_on, new_socket, subscribe):
    publisher = publish_on(ipc)
    sender = new_socket(zmq.XSUB)
    with sender.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        sender.connect(ipc)
        sender.send(b"x" * (MAX_FRAME_BYTES + 1))
        assert monitor.poll(PATIENCE * 1000)
        sender.disable_monitor()
    publisher.publish(incident("a"))
    assert take(subscribe(ipc), 1) == [("a", 1)]


def test_sockets_that_join_amid_malformed_messages_are_all_served(
    ipc, publish_on, new_socket, plain
):
    """libzmq then attributes subscriptions to the wrong peers."""
    publisher = publish_on(ipc)
    sender = new_socket(zmq.XSUB, sndhwm=0)
    sender.connect(ipc)
    sockets = []
    for _ in range(20):
        for _ in range(500):
            sender.send(b"nonsense")
        sockets.append(plain(ipc))
    join(publisher, *sockets)
    wait_for(lambda: publisher.dropped == 10_000)
