"""`scene` shares pipes, sockets and locks among its children, and `both` also surveys them.

Each prints JSON. A scene needs only the standard library, so that any Python can play it.
"""

import ctypes
import fcntl
import json
import os
import pty
import signal
import socket
import sys

SET_NAME = 15


def link(end):
    return os.readlink(f"/proc/self/fd/{end if isinstance(end, int) else end.fileno()}")


def fork(name, keeping):
    """A child that holds only these."""
    ready, done = os.pipe()
    if pid := os.fork():
        os.close(done)
        os.read(ready, 1)
        os.close(ready)
        return pid
    ctypes.CDLL(None).prctl(SET_NAME, name.encode())
    kept = {end if isinstance(end, int) else end.fileno() for end in keeping} | {done}
    for fd in set(range(64)) - kept:
        os.closerange(fd, fd + 1)
    os.close(done)
    while True:
        signal.pause()


def scene():
    pairs = [socket.socketpair() for _ in range(3)]
    listener = socket.create_server("server.sock", family=socket.AF_UNIX)
    client = socket.socket(socket.AF_UNIX)
    client.connect("server.sock")
    accepted, unused = listener.accept()[0], socket.socket(socket.AF_UNIX)
    server = socket.create_server(("127.0.0.1", 0))
    tcp, tcp_end = socket.create_connection(server.getsockname()), server.accept()[0]
    (read, write), (master, terminal) = os.pipe(), pty.openpty()
    held, waited = (os.open("a.lock", os.O_CREAT | os.O_WRONLY) for _ in range(2))
    fcntl.flock(held, fcntl.LOCK_EX)
    own = {
        "first pair": pairs[0][0],
        "second pair": pairs[1][0],
        "own pair": pairs[2][0],
        "client": client,
        "unused": unused,
        "tcp": tcp,
        "pipe": read,
        "terminal": terminal,
        "lock": waited,
    }
    names = {what: link(end) for what, end in own.items()}
    fork("waiter", [*own.values(), pairs[2][1]])
    fork("one", [pairs[0][1], write, master, held])
    two = fork("two", [pairs[1][1], listener, accepted, server, tcp_end])
    with open("two.pid", "w") as file:
        file.write(f"{two}\n")
    os.closerange(3, 64)
    print(json.dumps(names | {"pid file": os.path.abspath("two.pid")}), flush=True)
    signal.pause()


def survey(names, pids):
    from hangwatch.linux import procfs
    from hangwatch.linux.table import ProcessTable
    from hangwatch.observe.survey import Survey

    parts = {pid: procfs.stat(pid).name for pid in pids}
    (waiter,) = (pid for pid in pids if parts[pid] == "waiter")
    found, taken = {}, Survey(ProcessTable().refresh())
    for what, name in names.items():
        resource = taken.resource(waiter, name, may_touch=what in ("lock", "pid file"))
        found[what] = {"connected": resource.connected, "address": resource.address} | {
            role: sorted(parts.get(pid, "stranger") for pid in getattr(resource, role))
            for role in ("readers", "writers", "lockers", "openers")
        }
    return found


def both():
    import subprocess

    import psutil

    played = subprocess.Popen([sys.executable, __file__, "scene"], stdout=subprocess.PIPE)
    names = json.loads(played.stdout.readline())
    children = psutil.Process(played.pid).children()
    print(json.dumps(survey(names, [child.pid for child in children])))
    for process in (*children, played):
        process.kill()


if __name__ == "__main__":
    {"scene": scene, "both": both}[sys.argv[1]]()
