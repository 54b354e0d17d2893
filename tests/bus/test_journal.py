import tempfile
from pathlib import Path
from unittest import mock

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from hangwatch.bus import journal
from hangwatch.incident.store import encode
from tests.bus.helpers import incident, write

STEPS = st.lists(st.tuples(st.sampled_from(["write", "prune", "read"]), st.integers(0, 5)))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(STEPS)
def test_every_last_revision_arrives_or_a_gap_is_reported(steps):
    small = mock.patch.multiple(journal, MEMORY_BYTES=1000, BATCH_ENTRIES=2, _COMPACT_FROM=2)
    with small, tempfile.TemporaryDirectory() as folder:
        store = Path(folder)
        log = journal.Journal(store)
        written, received, batches = {}, {}, []

        def read():
            batch, bodies = log.read(batches[-1].through if batches else 0)
            batches.append(batch)
            for body in map(msgspec.json.decode, bodies):
                assert body["revision"] > received.get(body["id"], 0)
                received[body["id"]] = body["revision"]

        for step, number in steps:
            name = str(number)
            if step == "write":
                written[name] = written.get(name, 0) + 1
                log.append(name, encode(write(store, incident(name, revision=written[name]))))
            elif step == "prune":
                (store / f"{name}.json").unlink(missing_ok=True)
            else:
                read()
        for _ in range(log.head):
            read()
        missed = {name for name in written if received.get(name) != written[name]}
        assert not any((store / f"{name}.json").exists() for name in missed)
        assert not missed or any(batch.gap for batch in batches)


def test_memory_follows_the_store_not_the_history(store, monkeypatch):
    monkeypatch.setattr(journal, "MEMORY_BYTES", 100)
    log = journal.Journal(store)
    for number in range(10_000):
        log.append(str(number), b"0123456789")
    batch, _ = log.read(0)
    assert batch.gap
    assert batch.through > 8_000
