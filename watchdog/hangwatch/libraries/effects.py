"""What a call does, for the calls that waiting loops are made of. Any other may hide work."""

import functools
import re

from hangwatch.libraries.matching import all_libraries
from hangwatch.libraries.rules import Effect, Gauge

# Another process can write to these, and their contents cannot be digested.
SHARED_MEMORY = frozenset({
    "_ctypes._SimpleCData", "_ctypes.Array", "_ctypes.Structure", "memoryview", "mmap.mmap",
})  # fmt: skip
COUNTING_ITERATORS = frozenset({"itertools.count", "itertools.cycle", "itertools.repeat"})
NUMBERING_ITERATORS = frozenset({"range_iterator", "longrange_iterator"})
POPPING_CALLS = frozenset({
    "list.pop", "set.pop", "dict.popitem", "collections.deque.pop", "collections.deque.popleft",
    "_heapq.heappop",
})  # fmt: skip
NEXT_CALL = "builtins.next"
QUEUE_CALLS = frozenset({"_queue.SimpleQueue.get"})
LOCK_CALLS = frozenset(
    f"_thread.{kind}.{method}" for kind in ("lock", "RLock") for method in ("acquire", "__enter__")
)
SLEEP_CALLS = frozenset({"time.sleep"})
# /proc does not show a pending alarm.
ALARM_SETTERS = frozenset({"alarm", "setitimer", "dump_traceback_later"})
_PLAIN_TYPES = (str, bytes, int, float, list, dict, set, re.Match)
_PLAIN_METHODS = {"digest", "hexdigest"}.union(*map(dir, _PLAIN_TYPES))
# Sessions, queues and threads have these too.
_COMMON_METHODS = {"get", "pop", "update", "start", "end", "expand"}
_MAKES_PLAIN = re.compile(
    r"re\.Pattern\.\w+|str\.\w+|type:(?:list|dict|set)|.*/re(?:/__init__)?\.py:\w+"
)
# These try again after EINTR (PEP 475), or the kernel does. A bare write would come back short.
_RESUMING = re.compile(
    r"time\.sleep|select\.(?:select|e?poll\.poll)|fcntl\.(?:flock|lockf)|builtins\.input"
    r"|posix\.(?:read|wait\w*|system)|_signal\.(?:pause|sig\w*wait\w*)|_queue\.SimpleQueue\.get"
    r"|(?:_thread|_multiprocessing)\.[\w.]+|(?:_socket\.)?socket\.(?:recv\w*|_accept|connect|sendall)"
    r"|_ssl\._SSLSocket\.(?:read|do_handshake)|_io\.\w+\.(?:read\w*|__next__)|_io\.Buffered\w+\.(?:write|flush)"
)  # fmt: skip
_REMEMBERED = 4096


def resumes_after_a_stop(call: str) -> bool:
    return bool(_RESUMING.fullmatch(call))


def _effect(call: str, *, is_native: bool) -> Effect | None:
    rules = (rule for library in all_libraries() for rule in library.calls)
    matches = (
        rule
        for rule in rules
        if (rule.file is None) == is_native
        if re.fullmatch(rule.function if is_native else rf"(?:.*/|<frozen )?(?:{rule.file})(?:\.py|>):(?:{rule.function})", call)
    )  # fmt: skip
    return next((rule.effect for rule in matches), None)


@functools.lru_cache(_REMEMBERED)
def effect_of_native(name: str) -> Effect | None:
    """`name` is `MODULE.FUNCTION`, `TYPE.METHOD` or `type:TYPE`."""
    return _effect(name, is_native=True)


@functools.lru_cache(_REMEMBERED)
def effect_of_python(file: str, function: str) -> Effect | None:
    """None for a function whose own code has to be read."""
    is_installed = "/lib" in file or "-packages/" in file or file.startswith("<frozen ")
    return _effect(f"{file[-200:]}:{function[:200]}", is_native=False) if is_installed else None


def effect_of_method(name: str, *, is_plain: bool = False) -> Effect:
    """For a method of an object that could not be found, and that may be known to be plain."""
    is_pure = name in _PLAIN_METHODS and (is_plain or name not in _COMMON_METHODS)
    return Effect.PURE if is_pure else Effect.HIDDEN


def makes_plain_value(name: str) -> bool:
    """Whether a call gives a built-in container, text or a match. `name` is a built-in's, or
    `PATH:FUNCTION`."""
    return bool(_MAKES_PLAIN.fullmatch(name[-200:]))


@functools.lru_cache(_REMEMBERED)
def gauge_of(file: str, function: str) -> Gauge | None:
    gauges = (gauge for library in all_libraries() for gauge in library.gauges)
    return next((g for g in gauges if re.search(g.call, f"{file}:{function}")), None)
