"""What one look at a Python process costs, for each interpreter: python -m benchmarks.reader"""

import contextlib
import functools
import statistics
import tempfile
import time
from pathlib import Path

from hangwatch.cpython.interpreter import find_interpreter
from hangwatch.cpython.scope import Resolver
from hangwatch.cpython.state import read_states
from tests.cpython.subjects import MINORS, Subject, installed
from tests.support import Sandbox

# With the main thread that makes four threads, and about 40 frames.
TYPICAL = """
    class Trainer:
        def __init__(self):
            self.step, self.name, self.losses = 1000, "run", [0.5] * 10
        def fit(self, epochs):
            for epoch in range(epochs):
                self.epoch(epoch, {"rate": 0.1, "size": 32})
        def epoch(self, epoch, options):
            for index, batch in enumerate([[1, 2, 3]] * 50):
                self.train(batch, 4)
        def train(self, batch, layers):
            loss = 0.25 * layers
            return self.train(batch, layers - 1) if layers else park()

    for _ in range(3):
        parked(Trainer().fit, 10)
"""
# One of the three goes round its loops instead, and is in another state at each look.
WORKING = (
    TYPICAL.replace("range(3)", "range(2)")
    + """
    class Working(Trainer):
        def train(self, batch, layers):
            self.step += 1
            return self.train(batch, layers - 1) if layers else time.sleep(0.0002)
    start(Working().fit, 10**9)
"""
)
DEEP = """
    sys.setrecursionlimit(10_000)
    threading.stack_size(64 << 20)
    def descend(depth):
        return descend(depth - 1) if depth else park()
    parked(descend, 5000)
"""
CROWDED = "threading.stack_size(1 << 18); [start(park) for _ in range(2000)]"


def stacks(heap):
    return heap.threads()


def states(opaque, heap):
    resolver = Resolver(heap, opaque)
    for thread in heap.threads():
        read_states(resolver, thread.frames)


def milliseconds(interpreter, look, repeats):
    times = []
    for _ in range(repeats):
        started = time.thread_time()
        with interpreter.open() as heap:
            look(heap)
        times.append(time.thread_time() - started)
    return 1000 * statistics.median(times)


def measure(sandbox, python):
    subject = Subject(sandbox, python)
    subject.run(TYPICAL)
    subject.settle()
    interpreter = find_interpreter(subject.pid)
    judged = functools.partial(states, set())
    row = [
        milliseconds(interpreter, judged, 1),
        milliseconds(interpreter, stacks, 200),
        milliseconds(interpreter, judged, 1000),
    ]
    subject = Subject(sandbox, python)
    subject.run(WORKING)
    row.append(milliseconds(subject.interpreter, functools.partial(states, set()), 200))
    for program in (DEEP, CROWDED):
        subject = Subject(sandbox, python)
        subject.run(program)
        subject.settle()
        row.append(milliseconds(subject.interpreter, stacks, 3))
    return row


def main():
    columns = (
        "first look",
        "stacks",
        "states at rest",
        "one at work",
        "5,000 deep",
        "2,000 threads",
    )
    print("Median CPU time of one look, in ms. The states include the stacks.")
    print(f"{'':6}" + "".join(f"{column:>16}" for column in columns))
    pythons = {minor: path for path, minor in installed().items() if minor in MINORS}
    for minor, python in sorted(pythons.items()):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Sandbox(Path(folder).resolve())) as sandbox,
        ):
            row = measure(sandbox, python)
        print(f"3.{minor:<4}" + "".join(f"{value:16.2f}" for value in row))


if __name__ == "__main__":
    main()
