"""The incident stream, with the release at one end or the other."""

import json
import re

import zmq

from hangwatch.bus.publisher import Publisher
from hangwatch.bus.subscriber import Subscriber
from hangwatch.incident.reading import decode_incident
from tests.compat.released import assert_keeps, assert_readable, load
from tests.support import PATIENCE, wait_for

EXCHANGE = load("stream/reliable.json")
REQUEST = EXCHANGE["request"].encode()
TOPIC, HEADER, *BODIES = (frame.encode() for frame in EXCHANGE["answer"])
PLAIN = [frame.encode() for frame in load("stream/plain.json")]


def next_request(publisher):
    return next(frame for frame in iter(publisher.recv, None) if frame.startswith(b"\x01hangwatch"))


def test_our_subscriber_follows_a_released_publisher(ipc, new_socket, cleanup):
    (publisher := new_socket(zmq.XPUB, xpub_manual=1)).bind(ipc)
    subscriber = cleanup.enter_context(Subscriber(ipc))
    request = next_request(publisher)
    reader = re.search(rb" [0-9a-f]{16}", request)[0]
    assert request == re.sub(rb" [0-9a-f]{16}", reader, REQUEST, count=1)

    publisher.subscribe(topic := b"hangwatch.1" + reader)
    publisher.send_multipart([topic, HEADER, *BODIES])
    first = subscriber.receive(PATIENCE)
    assert first
    got = [first, *(subscriber.receive(0) for _ in BODIES[1:])]
    name = json.loads(HEADER)["publisher"]
    assert [(each.publisher, each.sequence, each.data) for each in got] == [
        (name, sequence, body) for sequence, body in enumerate(BODIES, start=1)
    ]
    assert [each.incident.kind for each in got] == ["stall", "orphans", "orphans"]
    assert (subscriber.is_live, subscriber.gaps, subscriber.dropped) == (True, 0, 0)
    assert subscriber.seen == {got[0].incident.id: 1, got[1].incident.id: 2}
    assert next_request(publisher) == b"\x01hangwatch.1%b %b 3 1" % (reader, name.encode())


def test_our_publisher_serves_a_released_subscriber_and_a_plain_one(
    ipc, new_socket, cleanup, tmp_path
):
    publisher = cleanup.enter_context(Publisher(ipc, tmp_path))
    (plain := new_socket(zmq.SUB)).subscribe("incident.")
    plain.connect(ipc)
    for body in BODIES:
        publisher.publish(decode_incident(body))

    def whole_answer():
        (reader := new_socket(zmq.XSUB)).connect(ipc)
        reader.send(REQUEST)
        frames = reader.recv_multipart()
        reader.close()
        return len(frames) == 2 + len(BODIES) and frames

    topic, header, *bodies = wait_for(whole_answer, "an answer with every incident")
    assert topic == TOPIC
    assert_readable("batch", batch := json.loads(header))
    assert_keeps(batch, json.loads(HEADER) | {"publisher": batch["publisher"]})
    assert_keeps([*map(json.loads, bodies)], [*map(json.loads, BODIES)])

    # A plain socket gets only what is published once it has joined.
    wait_for(lambda: plain.poll(100) or publisher.publish(decode_incident(PLAIN[1])), "a message")
    topic, body = plain.recv_multipart()
    assert topic == PLAIN[0]
    assert_keeps(json.loads(body), json.loads(PLAIN[1]))
