"""Ending and attaching where pidfds are refused, by a real seccomp filter, or are not in Python."""

import platform
import sys

import pytest

from hangwatch.linux import procfs
from tests.support import wait_for

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="uses its call numbers")

# Usage: ERRNO CALLS CODE ARGUMENTS...
REFUSING = """
import ctypes, os, signal, struct, sys
del os.pidfd_open, signal.pidfd_send_signal
error, calls, code = sys.argv.pop(1), sys.argv.pop(1), sys.argv.pop(1)
rules = [(0x20, 0, 0, 0)]
for call in calls.split():
    rules += [(0x15, 0, 1, int(call)), (6, 0, 0, 0x50000 | int(error))]
rules.append((6, 0, 0, 0x7FFF0000))
text = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(text)), 0, 0) == 0
exec(code)
"""
KILL, SEND, OPEN = 62, 424, 434
# Where `kill` is refused too, the signal can only have gone through a handle.
SYSTEMS = {
    "old-python": ("1", f"{KILL}"),
    "open-refused": ("1", f"{OPEN} {KILL}"),
    "both-refused": ("1", f"{OPEN} {SEND}"),
    "no-such-calls": ("38", f"{OPEN} {SEND}"),
}
SENDS = """
from hangwatch.act.kill import Victim, send
pid, start = map(int, sys.argv[1:])
assert send(Victim(pid, start - 1), signal.SIGKILL) and send(Victim(pid, start), signal.SIGTERM)
"""


@pytest.mark.parametrize("system", SYSTEMS)
def test_only_the_process_that_was_meant_is_signalled(sandbox, system):
    victim = sandbox.start("sleep", "1000")
    start = procfs.stat(victim.pid).start
    done = sandbox.run(sys.executable, "-c", REFUSING, *SYSTEMS[system], SENDS, victim.pid, start)
    assert done.returncode == 0, done.stderr
    assert victim.wait() == -15


def test_attach_follows_a_job_to_its_end(sandbox):
    job = sandbox.start(sys.executable, "-c", "import threading; threading.Event().wait()")
    main = "from hangwatch.cli.main import main; main()"
    attach = ("attach", job.pid, "--stall-timeout", "1")
    watcher = sandbox.start(
        sys.executable, "-c", REFUSING, *SYSTEMS["no-such-calls"], main, *attach
    )
    wait_for(lambda: sandbox.incidents() or watcher.poll() is not None)
    assert watcher.poll() is None, sandbox.output
    job.kill()
    assert watcher.wait() == 124
