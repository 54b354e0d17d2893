"""A state that is recalled is the one that would have been read."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hangwatch.cpython import state
from hangwatch.cpython.footprint import PAGE, footprint_of
from hangwatch.cpython.scope import Resolver
from tests.cpython.subjects import thread_of

WAITER = """
    class Box:
        def __init__(self):
            self.count, self.items, self.table = 1000, [[1.5], "a"], {"key": bytearray(b"abc")}
    box, limit = Box(), 5000
    def step():
        park()
    def wait(box, todo):
        for _ in todo:
            while box.count < limit and box.items and box.table:
                step()
    todo = [1, 2, 3]
"""


def states(subject, ident, opaque):
    with subject.open() as heap:
        return state.read_states(Resolver(heap, opaque), thread_of(heap, ident).frames)


@pytest.fixture
def look(subject):
    """It has looked often enough for the whole stack to be recalled."""
    subject.run(WAITER)
    ident, opaque = subject.park("wait(box, todo)"), set()
    for _ in range(3):
        states(subject, ident, opaque)
    return lambda: states(subject, ident, opaque)


@pytest.mark.parametrize(
    "change",
    [
        "box.count += 1",
        "limit += 1",
        "box.items.append(2)",
        "box.items[0][0] = 2.5",
        "box.table['key'][1] = 0",
        "box.table['other'] = None",
        "todo.append(4)",
        "step = time.time",
    ],
)
def test_a_change_at_any_depth_is_seen(subject, look, change):
    before = look()
    subject.run(change)
    after = look()
    subject.interpreter.runtime.answers.clear()
    assert before != after == look()


def test_a_thread_at_rest_is_not_worked_out_again(subject, look, monkeypatch):
    before = look()
    subject.run("keep([box, todo, step, box.items])")
    monkeypatch.setattr(state, "LoopReader", None)
    assert look() is before


@given(st.lists(st.tuples(st.integers(0, 3 * PAGE), st.integers(1, PAGE)), max_size=8))
def test_a_footprint_picks_each_byte_that_was_read_once(reads):
    memory = struct.pack(f"<{2 * PAGE}H", *range(2 * PAGE))
    wanted = sorted({at for start, size in reads for at in range(start, start + size)})
    parts = (picker.unpack_from(memory, page * PAGE) for page, picker in footprint_of(reads))
    assert b"".join(b"".join(part) for part in parts) == bytes(memory[at] for at in wanted)
