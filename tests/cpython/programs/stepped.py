"""Sent to `subject.py`. Runs a job in a thread, one turn at a time. For any Python from 3.9."""

import ctypes
import threading
import time

PRELUDE = """
import asyncio, collections, datetime, io, itertools, logging, os, queue, random, time, types, zlib
sink = io.TextIOWrapper(io.BytesIO())
box = types.SimpleNamespace(done=False, status="queued", count=0)
"""


class Job:
    """Its source calls `turn.wait()`, which the reader takes for a sleep, to end each turn."""

    def __init__(self, given, source):
        turn = threading.Event()
        # An event that is never set, but is notified, lets exactly one `wait` return.
        self._turn = turn._cond
        self.names = {"turn": turn, "__name__": "job"}
        self.run(PRELUDE + given)
        self.thread = threading.Thread(target=self.run, args=[source], name="job", daemon=True)
        self.thread.start()
        self.await_rest()

    def run(self, source):
        exec(compile(source, "job.py", "exec"), self.names)

    def await_rest(self):
        while True:
            with self._turn:
                if self._turn._waiters:
                    return
            assert self.thread.is_alive(), "the job has ended"
            time.sleep(0.0005)

    def release(self):
        with self._turn:
            self._turn.notify()

    def step(self, change):
        self.run(change)
        self.release()
        self.await_rest()

    def end(self):
        ident, error = ctypes.c_ulong(self.thread.ident), ctypes.py_object(SystemExit)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
        self.release()
        self.thread.join()
