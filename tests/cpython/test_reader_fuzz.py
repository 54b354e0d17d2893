"""Replays the memory that one look read, with seeded damage. READER_FUZZ_ROUNDS runs it longer."""

import contextlib
import copy
import dataclasses
import os
import random
import time

import pytest

from hangwatch.cpython import awaits, locks
from hangwatch.cpython.code import Code
from hangwatch.cpython.code_loader import code_at
from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.frames import read_raw
from hangwatch.cpython.heap import Heap
from hangwatch.cpython.look import Look, Runtime
from hangwatch.cpython.references import reachable, variables
from hangwatch.cpython.scope import Resolver
from hangwatch.cpython.state import is_in_unknown_code, native_calls, read_states
from hangwatch.linux.memory import Memory
from tests.cpython.subjects import frame_of

ROUNDS = int(os.environ.get("READER_FUZZ_ROUNDS", "16"))
PAGE = 4096
PROGRAM = """
    import asyncio, collections, functools, itertools

    class Thing:
        __slots__ = ("a", "__dict__")
    class Other:
        def method(self): pass
    async def waiting(future):
        for _ in "abc":
            await future

    def work(cell):
        thing, other, loop = Thing(), Other(), asyncio.new_event_loop()
        thing.a = other.a = thing.b = [thing, 2**70, 2**999, 1.5, 1j, "é🙂", b"x", bytearray(3)]
        table, items, queue = {"a": 1, 0: None}, {1, (2,)}, collections.deque(range(70))
        method, native, partial, kind = other.method, items.add, functools.partial(len), Other
        sliced, big = itertools.islice(iter(table), 5), iter(range(2**70))
        closure, task = lambda: cell, loop.create_task(waiting(loop.create_future()))
        coroutine = task.get_coro()
        coroutine.send(None)
        for _ in enumerate(zip(range(9), queue)):
            try:
                park()
            finally:
                pass
"""
LOOPS = """
    import os, queue

    class Poller:
        limit, status = 9, {"done": False, "steps": [1.5]}
        @property
        def is_done(self):
            return self.status["done"] or self.status["steps"][0] > self.limit
    def batches(size):
        while size < 2**70:
            size += 1
            yield size

    def poll(poller, deadline):
        inbox, tries, done = queue.SimpleQueue(), 0, False
        inbox.put(("a", poller))
        for batch in batches(0):
            while not done and tries < poller.limit and len(poller.status) and not poller.is_done:
                name, item = inbox.get()
                poller.status[name], pause = os.getpid(), 0.0
                try:
                    with threading.Lock():
                        time.sleep(pause)
                        park()
                except OSError:
                    tries += 1
                    continue
                if time.monotonic() > deadline or inbox.empty():
                    done = True
"""


class Recording:
    """Serves pages from `memory` and keeps them, or without it serves only those kept."""

    def __init__(self, pages, memory=None):
        self.pages = pages
        self._memory = memory

    def read(self, address, size):
        assert 0 <= size <= 4 << 20
        parts = []
        for start in range(address - address % PAGE, address + size, PAGE):
            if self._memory and start not in self.pages:
                self.pages[start] = self._memory.read(start, PAGE)
            if not self.pages.get(start):
                break
            parts.append(self.pages[start])
        return b"".join(parts)[address % PAGE :][:size]

    def close(self):
        pass


class Spy(Look):
    """Notes the words that are used, since damage elsewhere in their pages would go unread."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.used = set()

    def _note(self, address, size):
        self.used.update(range(address & -8, address + min(size, 256), 8))

    def word(self, address):
        self._note(address, 8)
        return super().word(address)

    def unpack(self, shape, address):
        self._note(address, shape.size)
        return super().unpack(shape, address)

    def read(self, address, size):
        self._note(address, size)
        return super().read(address, size)


def ask_everything(look):
    answers = []
    with Heap(look) as heap:
        threads = heap.threads()
        answers += [heap.thread_objects(), heap.task_count(), list(map(heap.is_moving, threads))]
        for owner in threads + heap.tasks():
            for frame in owner.frames[:2]:
                answers += [frame.line, frame.code.instructions, heap.item(frame.globals, "gate")]
                for at in (*frame.locals.values(), *heap.iterators(frame).values()):
                    answers += [
                        *(heap.type_name(at), heap.native_type(at), heap.number(at)),
                        *(heap.text(at, 99), heap.length(at), heap.left(at), heap.wrapped(at)),
                        *(heap.item(at, "a"), heap.item(at, 0), heap.attribute(at, "a")),
                        *(heap.class_attribute(at, "add"), heap.callee(at)),
                        *(len(heap.generator_frames(at)), heap.digest(at, 3, blur=bytes.lower)),
                    ]
    return answers


def ask_for_states(look):
    with Heap(look) as heap:
        resolver = Resolver(heap, set())
        return [
            (
                read_states(resolver, owner.frames),
                is_in_unknown_code(
                    resolver, owner.frames[0], native_calls(resolver, owner.frames[0])
                ),
            )
            for owner in heap.threads() + heap.tasks()
            if owner.frames
        ]


def ask_for_waits(look):
    with Heap(look) as heap:
        resolver, tasks, answers = Resolver(heap, set()), heap.tasks(), []
        for owner in (each for each in heap.threads() + tasks if each.frames):
            reached = reachable(heap, variables(heap, owner.frames[0]), 1)
            answers += [
                locks.wanted(heap, owner.frames),
                locks.taken(resolver, owner.frames, reached),
                awaits.awaiting(heap, owner.frames, {task.address for task in tasks}),
                awaits.connection(heap, owner.frames),
                [awaits.failure(heap, each) is None for each in reached[:8]],
            ]
        return answers


def damaged(pages, used, generator):
    pages = dict(pages)

    def word_at(address):
        return int.from_bytes(pages[address & -PAGE][address % PAGE :][:8], "little")

    for address in generator.sample(used, generator.choice((3, 10, 30, 100))):
        old = word_at(address)
        new = generator.choice(
            (
                *(0, -1, 1 << 31, 1 << 39, (1 << 63) - 1, 1 << 63, generator.getrandbits(64)),
                *(old ^ 1 << generator.randrange(64), old + 1, old - 8),
                # Pointers that lead in a circle, or to an object of another kind.
                *(address - 8 * generator.randrange(8), word_at(generator.choice(used))),
            )
        )
        page, at = pages[address & -PAGE], address % PAGE
        pages[address & -PAGE] = (
            page[:at] + (new % (1 << 64)).to_bytes(8, "little") + page[at + 8 :]
        )
    return pages


def damaged_code(code, generator):
    """Most damage to opcodes is refused outright, so more is done to their arguments."""
    contents = code._contents
    bytecode = bytearray(contents.bytecode)
    for each in generator.choices(code.instructions, k=generator.choice((1, 2, 4))):
        at, other = each.offset, generator.choice(code.instructions).offset
        if generator.random() < 0.5:
            bytecode[at : at + 2] = bytecode[other : other + 2]
        else:
            bytecode[at + 1] = generator.randrange(max(bytecode[at + 1] * 2, 4)) % 256
    return Code(code._layout, contents._replace(bytecode=bytes(bytecode)))


@pytest.fixture(scope="module")
def poller(subject):
    """The identifier of the thread in `poll`."""
    subject.run(PROGRAM)
    subject.run(LOOPS)
    subject.park("work(0)")
    return subject.park("poll(Poller(), 0)")


def cold(known):
    return Runtime(known.layout, known.offsets, known.address, known.hash_secret)


@pytest.mark.usefixtures("poller")
@pytest.mark.parametrize("ask", [ask_everything, ask_for_states, ask_for_waits])
def test_damaged_memory_gives_only_unknowns(subject, ask):
    known = subject.interpreter.runtime

    pages = {}
    with Memory(subject.pid) as memory:
        spy = Spy(cold(known), Recording(pages, memory), 50_000)
        expected = ask(spy)
    assert ask(Look(cold(known), Recording(pages), 50_000)) == expected
    used = sorted(address for address in spy.used if pages.get(address & -PAGE))
    for seed in range(ROUNDS):
        # Every other round begins with what an undamaged look has left in the caches.
        runtime = cold(known)
        if seed % 2:
            caches = {
                name: dict(value)
                for name, value in vars(spy.runtime).items()
                if isinstance(value, dict)
            }
            runtime = dataclasses.replace(runtime, **caches)
        source = Recording(damaged(pages, used, random.Random(seed)))
        started = time.process_time()
        with contextlib.suppress(Exhausted):
            ask(Look(runtime, source, 50_000))
        assert time.process_time() - started < 2, seed


def test_code_that_is_kept_is_not_made_from_pages_older_than_itself(subject, poller):
    """During an import, a look reads pages in which the next objects have yet to be made."""
    known, pages = subject.interpreter.runtime, {}
    with subject.open() as heap:
        frame = frame_of(heap, poller, "poll").address
    with Memory(subject.pid) as memory:
        first = Look(cold(known), Recording(pages, memory), 50_000)
        address = read_raw(first, frame)[2] & ~1
        variables = code_at(first, address).code.variables
    changing = {at: page.replace(b"deadline", b"leftover") for at, page in pages.items()}
    assert changing != pages
    look = Look(cold(known), Recording(changing), 50_000)
    for at in changing:
        look.word(at)
    changing.update(pages)
    assert code_at(look, address).code.variables == variables


def test_damaged_bytecode_gives_only_unknowns(subject, poller):
    looping = 0
    with subject.open() as heap:
        whole = frame_of(heap, poller, "poll")
        for seed in range(8 * ROUNDS):
            frame, resolver = copy.copy(whole), Resolver(heap, set())
            frame.code = damaged_code(whole.code, random.Random(seed))
            heap.allow(50_000)
            with contextlib.suppress(Exhausted):
                (state,) = read_states(resolver, [frame])
                assert is_in_unknown_code(resolver, frame, native_calls(resolver, frame)) in (
                    True,
                    False,
                ), seed
                looping += bool(state.loops)
    assert looping >= ROUNDS, "too little of the damage got past the decoder"
