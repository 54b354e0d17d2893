"""Threads, frames, loops and tasks of real interpreters."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from hangwatch.cpython import py_spy
from hangwatch.cpython.code import Op
from hangwatch.cpython.errors import Unreadable
from hangwatch.cpython.interpreter import find_interpreter
from hangwatch.observe.stacks import read_stack
from tests.cpython.subjects import Subject, frame_of, installed, thread_of
from tests.observe.test_processes import sample
from tests.support import PATIENCE, wait_for


def names(frames):
    return [frame.code.name for frame in frames]


def current(frame):
    return next(each for each in frame.code.instructions if each.offset == frame.offset)


def test_stacks_are_those_that_py_spy_gives(subject):
    subject.run("""
        class Slow:
            def __init__(self, wait):
                wait and list(map(lambda _: park(), [0]))

        def making():
            for n in range(100):  # Until the call is specialised.
                yield Slow(n == 99)
    """)
    subject.park("[each for each in making()]")
    reference = py_spy.parse_threads(py_spy.dump(subject.pid, deadline=PATIENCE))
    with subject.open() as heap:
        threads = heap.threads()
        assert list(heap.thread_objects()) == [thread.ident for thread in threads]
        assert not any(map(heap.is_moving, threads))
    assert subject.interpreter.version == (3, subject.minor)
    assert threads[0].native_id == (subject.pid if subject.minor >= 11 else None)
    assert [
        (thread.ident, [(frame.code.name, frame.code.file, frame.line) for frame in thread.frames])
        for thread in threads
    ] == [
        (
            thread.thread_id,
            # py-spy qualifies names, and shows the frame that a specialised `__init__` returns to.
            [
                (at.name.split(".")[-1], at.filename, at.line)
                for at in thread.frames
                if at.filename != "__init__"
            ],
        )
        for thread in reference
    ]
    assert {current(frame).op for frame in threads[-1].frames} == {Op.CALL, Op.FOR_ITER}


def test_variables(subject):
    subject.run("""
        def outer(free):
            def inner(plain, cell, *rest, named=4, **options):
                exec("park()", globals(), space)
                unbound = lambda: (cell, free)
            inner(2, 3)
        space = {}
    """)
    ident = subject.park("outer(1)")
    with subject.open() as heap:
        frame = frame_of(heap, ident, "inner")
        numbers = {name: heap.number(at) for name, at in frame.locals.items() if at}
        assert numbers == dict(free=1, plain=2, cell=3, named=4, rest=None, options=None)  # noqa: C408
        assert frame.locals["unbound"] == frame.namespace == 0
        assert frame.code.arguments == ("plain", "cell", "named", "rest", "options")
        assert heap.item(frame.globals, "gate") == subject.address("gate")
        assert heap.item(frame.builtins, "len") == subject.address("len")
        assert frame_of(heap, ident, "<module>").namespace == subject.address("space")


def test_only_open_loops_have_iterators(subject):
    subject.run("""
        import contextlib

        def nested():
            for _ in range(50):
                pass
            for _ in range(10):
                with contextlib.nullcontext():
                    try:
                        for _ in range(60):
                            raise KeyError
                    except KeyError:
                        for _ in [0] * 20:
                            try:
                                raise KeyError
                            finally:
                                park()

        def leaving():
            for _ in range(10):
                with contextlib.ExitStack() as stack:
                    stack.callback(park)
                    for _ in range(20):
                        return iter("abc")

        def generating():
            yield [park() for _ in range(5)]
    """)
    cases = {"nested()": [9, 19], "leaving()": [9], "[*generating()]": [4]}
    for call, expected in cases.items():
        ident = subject.park(call)
        with subject.open() as heap:
            frames = [at for at in thread_of(heap, ident).frames if at.code.file == "sent.py"]
            found = [each for frame in frames for each in heap.iterators(frame).values()]
            assert list(map(heap.left, found)) == expected, call


def test_generators(subject):
    subject.run("""
        def inner():
            for _ in range(5):
                yield
        def outer():
            for _ in range(3):
                yield from inner()
    """)
    address = subject.address("advanced(outer())")
    with subject.open() as heap:
        frames = heap.generator_frames(address)
        assert [(frame.code.name, frame.line) for frame in frames] == [("inner", 4), ("outer", 7)]
        assert [current(frame).op for frame in frames] == [Op.YIELD] * 2
        assert [heap.left(*heap.iterators(frame).values()) for frame in frames] == [4, 2]
    assert names(subject.ask("generator_frames", "outer()")) == ["outer"]
    assert subject.ask("generator_frames", "advanced(outer(), 99)") == []
    assert subject.ask("generator_frames", "5") == []


def test_tasks(subject):
    with subject.open(reads=20) as heap:
        assert (heap.tasks(), heap.task_count()) == ([], 0)
    subject.run("""
        import asyncio

        async def source():
            yield await loop.create_future()
        async def consumer():
            async for _ in source():
                pass
        async def finished():
            return (_ for _ in "a")
        async def blocker():
            park()
        def spawn(*coroutines):
            kept.extend(map(loop.create_task, coroutines))

        loop = asyncio.new_event_loop()
        spawn(finished(), consumer())
        keep(asyncio.tasks._PyTask(consumer(), loop=loop))
    """)
    subject.park("loop.run_until_complete(blocker())")
    with subject.open() as heap:
        stacks = sorted(names(task.frames) for task in heap.tasks())
        assert stacks == [["blocker"], ["source", "consumer"], ["source", "consumer"]]
        assert {task.loop for task in heap.tasks()} == {subject.address("loop")}
        assert heap.task_count() == 3
    subject.run("spawn(*(consumer() for _ in range(1000)))")
    with subject.open() as heap:
        assert len(heap.tasks()) == 256
        assert 950 < heap.task_count() < 1050


def test_a_deep_stack_keeps_both_ends(subject):
    subject.run("""
        sys.setrecursionlimit(10_000)
        threading.stack_size(64 << 20)
        def descend(depth):
            return descend(depth - 1) if depth else park()
    """)
    ident = subject.park("descend(5000)")
    with subject.open(reads=5000) as heap:
        _, _, frames, cut, _ = thread_of(heap, ident)
    assert (len(frames), cut) == (200, 5006 - 200)
    assert names([frames[0], frames[-1]]) == ["park", "_bootstrap"]


def test_many_threads(sandbox):
    subject = Subject(sandbox, sys.executable)
    subject.run("threading.stack_size(1 << 18)")
    idents = subject.evaluate("[start(park).ident for _ in range(2000)]")
    subject.settle()
    with subject.open() as heap:
        threads = heap.threads()[1:]
        assert list(heap.thread_objects())[1:] == idents
    assert [thread.ident for thread in threads] == idents
    assert {thread.frames[0].code.name for thread in threads} == {"park"}


def test_a_busy_thread_never_loses_its_outer_frames(sandbox, python):
    subject = Subject(sandbox, python)
    subject.run("""
        def numbers(depth):
            yield from map(calls, range(depth))
        def calls(depth):
            return sum(numbers(depth))
        def busy():
            while True:
                calls(6)
    """)
    ident = subject.evaluate("start(busy).ident")

    def look(question):
        with subject.open() as heap:
            return question(heap, thread_of(heap, ident))

    wait_for(lambda: look(lambda heap, thread: "calls" in names(thread.frames)), "the calls")
    stacks = [look(lambda heap, thread: names(thread.frames)) for _ in range(100)]
    assert {tuple(stack[-4:]) for stack in stacks if stack} == {
        ("busy", "run", "_bootstrap_inner", "_bootstrap")
    }
    wait_for(lambda: look(lambda heap, thread: heap.is_moving(thread)), "a movement")


def test_other_programs_are_unreadable(sandbox):
    process = sandbox.start("cat")
    with pytest.raises(Unreadable, match="no CPython"):
        find_interpreter(process.pid)
    process.kill()
    process.wait()
    with pytest.raises(Unreadable, match="has exited"):
        find_interpreter(process.pid)


def test_an_old_version_is_named(sandbox):
    if not (old := {minor: path for path, minor in installed().items() if minor < 9}):
        pytest.skip("no old Python is installed")
    process = sandbox.start(old[max(old)], "-uc", "print(); input()", stdout=subprocess.PIPE)
    process.stdout.readline()
    with pytest.raises(Unreadable, match=rf"Python 3\.{max(old)} is not supported"):
        find_interpreter(process.pid)


def test_a_refusal_names_the_remedy(monkeypatch):
    def refuse(memory):
        raise PermissionError

    monkeypatch.setattr("hangwatch.linux.memory.Memory.open", refuse)
    with pytest.raises(Unreadable, match="permission denied; run `hangwatch doctor` for the"):
        find_interpreter(0)


@pytest.mark.parametrize(
    ("symbol", "build"), [("_Py_DecRefShared", "free-threaded"), ("_Py_NegativeRefcount", "debug")]
)
def test_other_builds_are_named(sandbox, monkeypatch, symbol, build):
    subject = Subject(sandbox, sys.executable)
    monkeypatch.setattr("hangwatch.linux.symbols.find", lambda *_: {symbol: 1, "Py_IsNone": 1})
    with pytest.raises(Unreadable, match=rf"a {build} build of Python 3\.10"):
        find_interpreter(subject.pid)


def test_native_frames_lie_between_the_python_frames_that_they_join(subject):
    subject.run("""
        import ctypes

        def compare(*_):
            inner()

        def inner():
            park()

        def outer():
            ctypes.CDLL(None).bsearch(0, 1, 1, 1, ctypes.CFUNCTYPE(None)(compare))
    """)
    subject.park("outer()")
    process = replace(sample(subject.pid), libraries=("torch",))
    threads = read_stack(process, native=True, deadline=PATIENCE).threads
    wanted = ["inner", "compare", "bsearch", "outer"]
    assert wanted in [[f.function for f in t.frames if f.function in wanted] for t in threads]


@pytest.mark.parametrize(
    ("call", "is_write", "may_be_cut_short"),
    [
        ("ours.recv(1)", False, False),
        ("ours.recv(9, 256)", False, True),
        ("os.write(ours.fileno(), bytes(1 << 23))", True, True),
        ("open(ours.fileno(), 'w', closefd=False).write('x' * (1 << 23))", True, True),
    ],
)
def test_a_transfers_descriptor_is_read_from_its_frame(subject, call, is_write, may_be_cut_short):
    subject.run(f"""
        import concurrent.futures, os, socket
        ours, theirs = socket.socketpair()
        ours = socket.socket(fileno=os.dup2(ours.fileno(), 77))
        ours.settimeout({None if is_write else 900})
        (pool := concurrent.futures.ThreadPoolExecutor(1)).submit(lambda: {call})
    """)

    def transfers():
        with subject.open() as heap:
            found = (heap.transfer(t.frames[0]) for t in heap.threads() if t.frames)
            return [each for each in found if each and each.fd == 77]

    [found] = wait_for(transfers)
    subject.run("theirs.close(), pool.shutdown(), ours.close()")
    assert (found.is_write, found.may_be_cut_short) == (is_write, may_be_cut_short)
    assert found.timeout == (None if is_write else 900)
