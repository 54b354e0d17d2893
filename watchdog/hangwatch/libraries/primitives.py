"""The calls in which a thread or an asyncio task waits for an object that can be named."""

import functools
import re
from typing import Literal, NamedTuple

AwaitKind = Literal[
    "lock", "rlock", "import", "semaphore", "event", "condition", "barrier",
    "get", "put", "join", "future", "tasks", "thread", "sleep", "child", "read", "write", "accept",
    "pool",
]  # fmt: skip
# Whoever has taken one of these must release it.
LOCKS = frozenset({"lock", "rlock", "import", "semaphore"})
# Whoever can reach one of these may end the wait.
SIGNALS = frozenset({"event", "condition", "barrier", "get", "put", "join", "future"})


class Primitive(NamedTuple):
    """`call` is a regular expression for the end of `PATH:FUNCTION`. `subject` is the local that
    has what is waited for. Where several are on a stack, the outermost counts."""

    kind: AwaitKind
    call: str
    subject: str = "self"


_PRIMITIVES = (
    Primitive("import", r"importlib\._bootstrap>:acquire"),
    Primitive("semaphore", r"/threading\.py:acquire"),
    Primitive("event", r"/threading\.py:wait"),
    Primitive("get", r"/(?:queue|asyncio/queues)\.py:get"),
    Primitive("put", r"/(?:queue|asyncio/queues)\.py:put"),
    Primitive("join", r"/(?:queue|asyncio/queues)\.py:join"),
    Primitive("lock", r"/(?:asyncio/locks|anyio/_backends/_asyncio)\.py:acquire"),
    Primitive("pool", r"/aiohttp/connector\.py:_wait_for_available_connection"),
    Primitive("pool", r"/httpcore\d?/_async/connection_pool\.py:wait_for_connection"),
    Primitive("event", r"/asyncio/locks\.py:wait"),
    Primitive("sleep", r"/asyncio/tasks\.py:sleep"),
    Primitive("tasks", r"/asyncio/tasks\.py:wait_for", "fut"),
    Primitive("tasks", r"/asyncio/tasks\.py:_wait", "fs"),
    Primitive("tasks", r"/asyncio/tasks\.py:_wait_for_one"),
    Primitive("tasks", r"/(?:asyncio/taskgroups|anyio/_backends/_asyncio)\.py:__aexit__"),
    Primitive("thread", r"/(?:asyncio/threads\.py:to_thread|anyio/to_thread\.py:run_sync)"),
    Primitive("child", r"/asyncio/subprocess\.py:wait"),
    Primitive("read", r"/asyncio/streams\.py:_wait_for_data"),
    Primitive("write", r"/asyncio/streams\.py:drain"),
    Primitive("read", r"/asyncio/selector_events\.py:sock_recv\w*", "sock"),
    Primitive("write", r"/asyncio/selector_events\.py:sock_(?:send\w*|connect)", "sock"),
    Primitive("accept", r"/asyncio/(?:selector_events\.py:sock_accept|base_events\.py:serve_forever)"),
)  # fmt: skip
# Classes that share a function's name and file.
KINDS_BY_CLASS: dict[str, AwaitKind] = {
    "Semaphore": "semaphore",
    "BoundedSemaphore": "semaphore",
    "Condition": "condition",
    "Barrier": "barrier",
}


@functools.lru_cache(4096)
def primitive_of(file: str, function: str) -> Primitive | None:
    call = f"{file[-200:]}:{function[:200]}"
    return next((each for each in _PRIMITIVES if re.search(f"(?:{each.call})$", call)), None)


def is_part_of_a_primitive(file: str) -> bool:
    """Whether it holds threads and their waits themselves, unlike a library that uses them."""
    return file.endswith(("/threading.py", "/queue.py", "/concurrent/futures/_base.py"))


def runs_tasks(file: str) -> bool:
    """Whether it is a pool of threads, which calls whatever it is given."""
    return file.endswith(("/concurrent/futures/thread.py", "/multiprocessing/pool.py"))


def starts_a_program(file: str) -> bool:
    """Whether it runs a process's own code. What lies beyond it was inherited in a fork."""
    return file.endswith(("/multiprocessing/process.py", "/runpy.py", "<frozen runpy>"))


def sleeps_on_a_lock(file: str, function: str) -> bool:
    """Whether the lock that this call acquires is only its way to sleep, and has no holder."""
    is_for_an_end = function in ("_wait_for_tstate_lock", "_shutdown")
    return bool(primitive_of(file, function)) or (is_for_an_end and file.endswith("/threading.py"))


def is_in_a_condition(file: str, function: str) -> bool:
    """Such a call has let go of the condition's lock, though its `with` is still open."""
    return function == "wait" and file.endswith(("/threading.py", "/asyncio/locks.py"))
