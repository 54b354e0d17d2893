"""Writes the Python code of a fault from a seed. None of it ever returns."""

import textwrap

_IMPORTS = """\
import concurrent.futures, ctypes, fcntl, itertools, logging, multiprocessing, os, queue, random
import select, socket, subprocess, sys, threading, time, urllib.request

HERE = os.path.dirname(__file__)
"""
# Each is its preparation, and the call that blocks.
_BLOCKS = (
    ("lock = threading.Lock(); lock.acquire()", "lock.acquire()"),
    ("ready = threading.Event()", "ready.wait()"),
    ("replies = queue.Queue()", "replies.get()"),
    ("replies = queue.Queue(1); replies.put(0)", "replies.put(1)"),
    ("replies = queue.SimpleQueue()", "replies.get()"),
    ("permits = threading.Semaphore(0)", "permits.acquire()"),
    ("meeting = threading.Barrier(2)", "meeting.wait()"),
    ("answer = concurrent.futures.Future()", "answer.result()"),
    ("permits = multiprocessing.get_context('fork').Semaphore(0)", "permits.acquire()"),
    ("near, far = multiprocessing.Pipe()", "near.recv()"),
    ("near, far = os.pipe()", "os.read(near, 1)"),
    ("near, far = os.pipe()", "os.write(far, bytes(1 << 20))"),
    ("near, far = socket.socketpair(); near.settimeout(None)", "near.recv(1)"),
    ("near, far = socket.socketpair()", "select.select([near], [], [])"),
    ("door = socket.create_server(('127.0.0.1', 0)); door.settimeout(None)", "door.accept()"),
    ("os.mkfifo(HERE + '/fifo')", "open(HERE + '/fifo')"),
    (
        "first, second = (open(HERE + '/lock', 'w') for _ in 'ab'); "
        "fcntl.flock(first, fcntl.LOCK_EX)",
        "fcntl.flock(second, fcntl.LOCK_EX)",
    ),
    ("pass", "time.sleep(86400)"),
    *(
        (
            f"libc, mutex = ctypes.{library}(None), ctypes.create_string_buffer(64); "
            "libc.pthread_mutex_lock(mutex)",
            "libc.pthread_mutex_lock(mutex)",
        )
        for library in ("CDLL", "PyDLL")  # The second keeps the GIL.
    ),
)
# Each is its preparation, a test that stays true, and a statement that fails to change that.
_UNMET = (
    ("state = {'done': False}", "not state['done']", "pass"),
    ("ready = threading.Event()", "not ready.is_set()", "pass"),
    ("replies = queue.Queue()", "replies.empty()", "pass"),
    ("answer = concurrent.futures.Future()", "not answer.done()", "pass"),
    ("lock = threading.Lock(); lock.acquire()", "not lock.acquire(False)", "pass"),
    ("pass", "not os.path.exists(HERE + '/done')", "pass"),
    ("near, far = multiprocessing.Pipe()", "not near.poll()", "pass"),
    ("left, step = 7, 0", "left > 0", "left -= step"),
    ("low, high = 4, 5", "low < high", "low = (low + high) // 2"),
    ("text, at = 'a,,b', 1", "at < len(text)", "at = text.find(',', at)"),
    ("after, node = {1: 2, 2: 3, 3: 1}, 1", "node is not None", "node = after.get(node)"),
    ("pending = [1, 2, 3]", "pending", "pending.append(pending.pop(0))"),
    ("near, far = os.pipe(); os.close(far); got = b''", "len(got) < 4", "got += os.read(near, 4)"),
)
# Each is its preparation, and a statement that keeps raising.
_FAILS = (
    ("pass", "socket.create_connection(('127.0.0.1', 9), 1).close()"),
    ("pass", "urllib.request.urlopen('http://127.0.0.1:9/health', timeout=1).read()"),
    ("pass", "socket.socket(socket.AF_UNIX).connect(HERE + '/service')"),
    ("pass", "open(HERE + '/manifest.json').read()"),
    ("os.mkdir(HERE + '/lock')", "os.mkdir(HERE + '/lock')"),
    ("door = socket.create_server(('127.0.0.1', 0))", "socket.create_server(door.getsockname())"),
    ("replies = queue.Queue()", "replies.get(timeout=0.2)"),
    ("answer = concurrent.futures.Future()", "answer.result(timeout=0.5)"),
    ("near, far = socket.socketpair(); near.settimeout(0.3)", "near.recv(1)"),
    ("pass", "subprocess.run(['ls', HERE + '/mount'], check=True, capture_output=True)"),
)
_SPIN_EXTRAS = ("pass", "pass", "time.sleep(0)", "os.sched_yield()", "turns += 1")
_PAUSES = (
    "time.sleep(0.01)",
    "time.sleep(0.1)",
    "time.sleep(1)",
    "time.sleep(random.uniform(0.1, 0.6))",
    "time.sleep(min(0.05 * 2 ** min(turns, 9), 2))",
    "threading.Event().wait(0.25)",
)
_REMARKS = (
    "pass",
    "print('still waiting', file=sys.stderr)",
    "print(f'attempt {turns} failed: {error!r}', file=sys.stderr)",
    "logging.getLogger('fault').warning('retry %d at %s', turns, time.ctime())",
)
_ENDLESS = ("while True:\n    turns += 1", "for turns in itertools.count():")


def _block(chance):
    return chance.choice(_BLOCKS)


def _spin(chance):
    preparation, test, statement = chance.choice(_UNMET)
    body = f"    {statement}\n    {chance.choice(_SPIN_EXTRAS)}"
    if chance.random() < 0.5:
        return preparation, f"while {test}:\n{body}"
    return preparation, f"while True:\n    if not ({test}):\n        break\n{body}"


def _retry(chance):
    preparation, statement = chance.choice(_FAILS)
    lines = (
        "try:",
        f"    {statement}",
        "    break",
        "except Exception as error:",
        f"    {chance.choice(_REMARKS)}",
        chance.choice(_PAUSES),
    )
    return preparation, "\n    ".join((chance.choice(_ENDLESS), *lines))


WRITERS = {"block": _block, "spin": _spin, "retry": _retry}


def write(kind, chance):
    preparation, stuck = WRITERS[kind](chance)
    body = textwrap.indent(f"turns = 0\n{preparation}\n{stuck}", "    ")
    return f"{_IMPORTS}\n\ndef fault():\n{body}\n\n\nfault()\n"


def stuck_lines(source):
    """The numbers of the lines of the call that blocks, or of the loop."""
    lines = source.splitlines()
    preparation = lines.index("    turns = 0") + 2
    return range(preparation + 1, lines.index("fault()") - 1)
