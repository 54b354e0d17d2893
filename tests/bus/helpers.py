"""Incidents, sockets and waits for the stream's tests."""

import sys
from pathlib import Path

import zmq

from hangwatch.incident.model import Incident
from hangwatch.incident.store import encode
from tests.support import wait_for

PATIENCE = 60
HANGWATCH = [sys.executable, "-m", "hangwatch"]
PROGRAMS = Path(__file__).parent / "programs"
PUBLISH = [sys.executable, str(PROGRAMS / "publish.py")]


def incident(name, **fields):
    defaults = {
        "created_at": "2026-01-31T09:00:00Z",
        "host": "runner",
        "kind": "stall",
        "cause": "store-wait",
        "summary": f"summary of {name}",
    }
    return Incident(id=str(name), **defaults | fields)


def write(store, record):
    """Like `save`, without the two syncs that make thousands of files slow."""
    store.mkdir(exist_ok=True)
    (store / "new.tmp").write_bytes(encode(record))
    (store / "new.tmp").rename(store / f"{record.id}.json")
    return record


def take(subscriber, count):
    """The id and revision of the next `count` deliveries."""
    taken = []
    for _ in range(count):
        delivery = subscriber.receive(PATIENCE)
        assert delivery is not None, f"only {len(taken)} of {count} came"
        taken.append((delivery.incident.id, delivery.incident.revision))
    return taken


def become_live(subscriber):
    def is_live():
        assert subscriber.receive(0.01) is None
        return subscriber.is_live

    wait_for(is_live)


def join(publisher, *plain):
    """Publish until each plain subscriber hears it, and leave none of that unread."""

    def all_hear():
        publisher.publish(incident("hello"))
        return all(socket.poll(50, zmq.POLLIN) for socket in plain)

    wait_for(all_hear)
    publisher.publish(last := incident("joined"))
    for socket in plain:
        while socket.recv_multipart()[1] != encode(last):
            pass
