"""GitHub and Azure cancel a step by signalling its shell, and nothing below it."""

import signal

import psutil
import pytest

from hangwatch.watch.run.step import _sight, _was_only_waiting
from tests.support import is_running, wait_for

GITHUB = {"GITHUB_ACTIONS": "true"}
JOB = """
    import os, threading
    print(os.getpid(), file=open("ready", "w"), flush=True)
    threading.Event().wait()
"""
# The product, which also tells when it asks whether the step is cancelled.
COUNTING = """
    from hangwatch.cli.main import main
    from hangwatch.watch.run import step
    ask = step.Step.is_cancelled
    def count(self):
        print("x", end="", file=open("asked", "a"), flush=True)
        return ask(self)
    step.Step.is_cancelled = count
    main()
"""
RUN = "python counting.py run -- python job.py"
# As tox does it: no input, and only a few variables.
LIKE_TOX = """
    import os, subprocess, sys
    kept = {name: os.environ[name] for name in ("PATH", "SANDBOX")}
    subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, env=kept)
"""


def start_step(sandbox, line, variables=GITHUB, shell="bash"):
    for name, source in {"job.py": JOB, "counting.py": COUNTING, "tox.py": LIKE_TOX}.items():
        sandbox.write(name, source)
    sandbox.write("Makefile", f"test:\n\t{RUN} && echo passed\n")
    sandbox.write("script", f"{RUN}\necho passed\n")
    step = sandbox.write("step", f"{line}\necho over\n")
    # A session of its own keeps it from the step in which these tests may be running.
    process = sandbox.start(shell, "-e", step, env=variables, start_new_session=True)
    return process, int(sandbox.await_file("ready"))


def cancel(shell):
    shell.send_signal(signal.SIGINT)
    shell.terminate()
    shell.wait()


def await_questions(sandbox, job):
    """Any signal makes it ask again, unless it has cancelled the job."""
    asked, watcher = sandbox.folder / "asked", psutil.Process(job).parent()
    enough = asked.stat().st_size + 3

    def has_asked():
        watcher.send_signal(signal.SIGWINCH)
        return asked.stat().st_size >= enough

    wait_for(has_asked, "hangwatch to look at the step", seconds=30)


@pytest.mark.parametrize(
    ("line", "variables", "shell"),
    [
        (RUN, GITHUB, "bash"),
        (RUN, {"TF_BUILD": "True"}, "sh"),
        (f"sleep 1000 & {RUN} 2>&1 </dev/null | grep -v x | tee log", GITHUB, "bash"),
        ("timeout 1000 make test", GITHUB, "bash"),
        ("python tox.py sh script", GITHUB, "bash"),
    ],
)
def test_a_cancelled_step_explains_and_ends_its_job(sandbox, line, variables, shell):
    step, job = start_step(sandbox, line, variables, shell)
    watcher = psutil.Process(job).ppid()
    await_questions(sandbox, job)
    cancel(step)
    wait_for(lambda: not is_running(watcher))
    assert not is_running(job)
    [incident] = sandbox.incidents() + sandbox.incidents("snapshot")
    assert incident["culprits"][0]["frame"]["line"] == 4
    assert "the CI runner" in (incident["decision"] or incident["summary"])


BACKGROUNDS = {
    "ampersand": f"{RUN} & read line",
    "nohup": f"nohup {RUN}",
    "setsid": f"setsid {RUN}",
    "job control": f"set -m; {RUN} & read line",
    "timeout undoes the ampersand": f"timeout 1000 {RUN} & read line",
    "and so does a redirection": f"timeout 1000 {RUN} <job.py & cat",
    "the shell then reads": f"timeout 1000 {RUN} <job.py & read line",
    "or waits for another": f"cat <&0 & other=$!; timeout 1000 {RUN} <job.py & wait $other",
    "a process substitution": f"exec 3< <({RUN}); read line",
    "a script": "sh -c 'sh script &'; read line",
    "a program": f"python -c 'import subprocess as s; s.Popen(\"{RUN}\".split()); input()'",
}


@pytest.mark.parametrize("how", BACKGROUNDS)
def test_a_job_in_the_background_outlives_its_step(sandbox, how):
    step, job = start_step(sandbox, BACKGROUNDS[how])
    await_questions(sandbox, job)
    if how in ("nohup", "setsid"):
        cancel(step)
    else:
        step.communicate(b"go on\n")
        assert step.returncode == 0
    await_questions(sandbox, job)
    assert is_running(job)


def test_a_shell_that_is_caught_just_after_a_read_was_not_only_waiting(sandbox):
    shell = sandbox.start("bash", "-c", "sleep 1000 & read line")
    wait_for(lambda: _sight(shell.pid, None).is_occupied, "the read")
    reading = _sight(shell.pid, None)
    # Stopped, it shows what a shell does that has woken and has yet to get a core.
    shell.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(shell.pid).status() == psutil.STATUS_STOPPED, "the stop")
    assert not _was_only_waiting(_sight(shell.pid, reading))


def test_a_shell_that_is_caught_between_a_childs_exit_and_its_own_was_not_only_waiting(sandbox):
    shell = sandbox.start("bash", "-c", "sleep 1000 & cat <&0 & wait $!")
    wait_for(lambda: len(psutil.Process(shell.pid).children()) == 2, "both children")
    sight = _sight(shell.pid, None)
    shell.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(shell.pid).status() == psutil.STATUS_STOPPED, "the stop")
    shell.stdin.close()
    wait_for(lambda: not all(is_running(child.pid) for child in sight.children), "cat's exit")
    for _ in range(2):
        sight = _sight(shell.pid, sight)
        assert not _was_only_waiting(sight)


def test_elsewhere_a_job_outlives_its_shell(sandbox):
    step, job = start_step(sandbox, RUN, variables={})
    cancel(step)
    await_questions(sandbox, job)
    assert is_running(job)
    assert not list(sandbox.incident_dir.glob("*.json"))
