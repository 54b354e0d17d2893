"""Signals, ending and clean-up without pidfds, signal masks, fork flags or subreapers."""

import json
import shutil
import sys

from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.support import ROOT

pytestmark = needs_gvisor
AWAIT = 'await() { for name; do until [ -s "$name" ]; do sleep 0.05; done; done; }\n'


def play(sandbox, script, **options):
    result = run_in_gvisor(sandbox, "bash", "-c", AWAIT + script, **options)
    print(result.stderr)
    return result.stdout.split()


def test_signals_reach_the_job_once_and_cancelling_clears_a_daemon(sandbox):
    sandbox.write(
        "job.py",
        """
        import os, signal, sys
        numbers = {signal.SIGRTMIN, signal.SIGTERM}
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        # It loses its parent before any sample.
        os.system("(setsid flock alive sh -c 'echo x >daemon; exec sleep 1000' &)")
        print("x", file=open("ready", "w"), flush=True)
        count = 0
        while signal.sigwait(numbers) != signal.SIGTERM:
            print("x", file=open(f"got{(count := count + 1)}", "w"), flush=True)
        while signal.sigtimedwait(numbers, 0):
            count += 1
        sys.exit(count)
        """,
    )
    # Real-time signals queue, so a second copy cannot merge with the first.
    script = f"""
        setsid hangwatch run -- {sys.executable} -S job.py & await ready daemon
        kill -RTMIN -$!; await got1; kill -RTMIN $!; await got2
        kill -TERM $!; wait $!; echo $?
        flock -n alive echo gone
    """
    assert play(sandbox, script) == ["2", "gone"]


def test_reap_ends_orphaned_forks_and_not_their_twins(sandbox):
    for name in ("children.py", "marks.py"):
        shutil.copy(ROOT / "tests/agent/programs" / name, sandbox.folder)
    script = """
        (RUN=twin python children.py fork &)
        python children.py fork & await {run,twin}.{parent,child0,child1}
        kill -KILL $!; wait $!
        hangwatch reap --json >reaped; echo $?
    """
    assert play(sandbox, script, capable=True) == ["0"]
    actions = [a for each in json.loads(sandbox.await_file("reaped")) for a in each["actions"]]
    orphans = {int(sandbox.await_file(f"run.child{number}")) for number in range(2)}
    assert {(a["pid"], a["outcome"]) for a in actions} == {(pid, "exited") for pid in orphans}


def test_attach_hears_beats_and_ends_the_job_when_they_stop(sandbox):
    sandbox.write("job.py", "import hangwatch\nhangwatch.beat()\nstep = 0\nwhile True: step += 1")
    script = """
        python job.py &
        hangwatch attach $! --heartbeat-timeout 1 --on-stall kill; echo $?
        wait $!; echo $?
    """
    assert play(sandbox, script, capable=True) == ["124", "143"]
    assert [incident["cause"] for incident in sandbox.incidents()] == ["heartbeat-missed"]


def test_attach_takes_no_sibling_of_a_fork_whose_original_has_gone(sandbox):
    script = """
        mkfifo never
        setsid bash -c '(read _ <never) & echo $! >first; (cd /; read _ <$OLDPWD/never) & echo $! >second'
        hangwatch attach $(cat first) --stall-timeout 2 --on-stall kill; echo $?
        grep -c '^State:.S' /proc/$(cat second)/status
    """  # noqa: E501
    assert play(sandbox, script, capable=True) == ["124", "1"]
