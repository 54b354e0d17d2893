"""Runs each line of JSON that it is sent, and answers with the value. For any Python from 3.9."""

import json
import sys
import threading
import time
import traceback

kept = []
gate = threading.Lock()
gate.acquire()


def keep(value):
    kept.append(value)
    return id(value)


def park():
    threading.current_thread().is_parked = True; gate.acquire()  # fmt: skip  # noqa: E702


def start(target, *arguments):
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def parked(target, *arguments):
    """The identifier of a new thread, once it is in `park`."""
    thread = start(target, *arguments)
    while not hasattr(thread, "is_parked"):
        assert thread.is_alive()
        time.sleep(0.001)
    return thread.ident


def advanced(iterable, steps=1):
    iterator = iter(iterable)
    for _ in range(steps):
        next(iterator, None)
    return iterator


def serve():
    for line in sys.stdin:
        mode, source = json.loads(line)
        try:
            answer = [eval(compile(source, "sent.py", mode), globals()), None]
        except BaseException:
            answer = [None, traceback.format_exc()]
        print(json.dumps(answer), flush=True)


serve()
