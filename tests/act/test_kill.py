import os
import signal
import subprocess
import sys

import pytest

from hangwatch.act import kill
from hangwatch.linux import pidfd, procfs


def start_victim(sandbox, setup="", goes_last=False):
    code = f"import signal, sys\n{setup}\nprint(flush=True)\nsys.stdin.read()"
    process = sandbox.start(sys.executable, "-c", code, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process, kill.Victim(process.pid, procfs.stat(process.pid).start, goes_last)


def test_a_stopped_process_gets_to_act_on_sigterm(sandbox):
    process, victim = start_victim(sandbox, "signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))")
    process.send_signal(signal.SIGSTOP)
    [action] = kill.end(lambda: [victim], grace=100)
    assert (action.signal, action.outcome, process.wait()) == ("SIGTERM", "exited", 5)


def test_sigkill_follows_the_grace_period(sandbox):
    process, victim = start_victim(sandbox, "signal.signal(signal.SIGTERM, signal.SIG_IGN)")
    [action] = kill.end(lambda: [victim], grace=0.1)
    assert (action.signal, action.outcome, process.wait()) == ("SIGKILL", "exited", -9)


def test_a_reused_pid_is_not_signalled(sandbox):
    process, victim = start_victim(sandbox)
    assert kill.send(victim._replace(start=victim.start - 1), signal.SIGKILL)
    process.stdin.close()
    assert process.wait() == 0


@pytest.mark.parametrize("pid", [1, os.getpid()], ids=["init", "ourselves"])
def test_some_processes_are_never_signalled(pid):
    assert not kill.send(kill.Victim(pid, procfs.stat(pid).start), 0)


def test_a_survivor_is_reported(sandbox, monkeypatch):
    _, victim = start_victim(sandbox)
    monkeypatch.setattr(pidfd, "send_signal", lambda *_: True)
    [action] = kill.end(lambda: [victim], grace=0, kill_wait=0.1)
    assert (action.signal, action.outcome) == ("SIGKILL", "unkillable")


def test_a_resource_tracker_is_left_to_exit_by_itself(sandbox):
    tracker, last = start_victim(sandbox, goes_last=True)
    owner = sandbox.start("sleep", "1000", stdout=tracker.stdin)
    tracker.stdin.close()
    first = kill.Victim(owner.pid, procfs.stat(owner.pid).start)
    actions = kill.end(lambda: [last, first], grace=100)
    assert ([action.pid for action in actions], tracker.wait()) == ([owner.pid], 0)
