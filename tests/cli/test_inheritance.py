"""The job gets from our caller what it would have got without us."""

import fcntl
import os
import signal
import sys

import pytest

from tests.support import HANGWATCH, wait_for

STATE = (
    "grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status; cat /proc/self/limits; ls /proc/$$/fd; env"
)
SHIELDS = """
    import os, signal, sys
    how, number, *command = sys.argv[1:]
    if how == "ignore":
        signal.signal(int(number), signal.SIG_IGN)
    else:
        signal.pthread_sigmask(signal.SIG_BLOCK, [int(number)])
    os.execvp(command[0], command)
"""


@pytest.mark.parametrize(
    ("shell", "setup", "wrapper"),
    [
        ("bash", "trap '' PIPE", ""),
        ("sh", "trap '' XFSZ", ""),
        ("bash", "trap '' PIPE XFSZ HUP INT QUIT TERM USR1 ALRM TSTP TTOU RTMIN", ""),
        ("bash", "trap '' PIPE", "timeout 100"),
        ("bash", ":", "env --block-signal --ignore-signal=CHLD"),
        ("bash", "umask 027; ulimit -S -n 99 -u 9999 -t 999 -f 9999", ""),
        ("bash", "exec <&- 2>&- 7</dev/null", ""),
    ],
)
def test_its_state_is_the_same(sandbox, shell, setup, wrapper):
    sandbox.write("state", f"exec >$1; {STATE} | grep -v -E '^(HANGWATCH|_=)' | sort")
    both = f"{wrapper} {HANGWATCH} run bash state watched; {wrapper} bash state plain; :"
    sandbox.run(shell, "-c", f"{setup}; {both}")
    assert sandbox.await_file("watched") == sandbox.await_file("plain")


def test_closed_streams_stay_closed_and_the_hang_is_caught(sandbox):
    job = "open = [n for n in range(3) if os.path.exists(f'/proc/self/fd/{n}')]; open or pause()"
    command = (sys.executable, "-c", f"import os; from signal import pause; {job}")
    run = (HANGWATCH, "run", "--stall-timeout=1", "--on-stall=kill", *command)
    assert sandbox.run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", *run).returncode == 124


def test_a_descriptor_that_the_job_closes_is_closed(sandbox):
    reader, writer = os.pipe()
    run = sandbox.start(
        HANGWATCH, "run", "bash", "-c", f"exec {writer}>&-; read", pass_fds=[writer]
    )
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert (pipe.read(), run.poll()) == (b"", None)


def test_a_record_lock_taken_before_exec_is_held_to_the_end(sandbox):
    locks = "import fcntl, os, sys; fd = os.open('lock', os.O_RDWR | os.O_CREAT)"
    locks += "; fcntl.lockf(fd, fcntl.LOCK_EX); os.set_inheritable(fd, True)"
    locks += "; os.execv(sys.argv[1], sys.argv[1:])"
    sandbox.start(
        sys.executable, "-c", locks, HANGWATCH, "run", "--stall-timeout=1", "sleep", "999"
    )
    wait_for(sandbox.incidents)
    with open(sandbox.folder / "lock", "w") as file, pytest.raises(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize(
    ("how", "number"),
    [("ignore", signal.SIGINT), ("ignore", signal.SIGHUP), ("block", signal.SIGTERM)],
)
def test_a_shielded_signal_is_passed_on_and_cancels_nothing(sandbox, how, number):
    job = sandbox.write(
        "job.py",
        f"""
        import signal, subprocess
        server = subprocess.Popen(["sleep", "1000"])
        signal.pthread_sigmask(signal.SIG_BLOCK, [{int(number)}])
        print(server.pid, file=open("ready", "w"), flush=True)
        # Unlike sigwait, this leaves the signal blocked.
        while {int(number)} not in signal.sigpending():
            pass
    """,
    )
    shield = (sys.executable, sandbox.write("shield.py", SHIELDS), how, int(number))
    run = sandbox.start(*shield, HANGWATCH, "run", sys.executable, job)
    server = int(sandbox.await_file("ready"))
    run.send_signal(number)
    assert run.wait() == 0
    assert f"left running: pid {server}" in sandbox.output


@pytest.mark.parametrize("number", [signal.SIGWINCH, signal.SIGPROF, signal.SIGRTMIN + 1])
def test_any_other_signal_is_the_jobs(sandbox, number):
    script = f"trap 'exit 9' {int(number)}; echo x >ready; while :; do sleep 0.05; done"
    run = sandbox.start(HANGWATCH, "run", "bash", "-c", script)
    sandbox.await_file("ready")
    run.send_signal(number)
    assert run.wait() == 9


def test_a_script_on_the_path_runs_as_the_calling_shell_would_run_it(sandbox):
    # Its name is also that of a program later on the path.
    sandbox.write("true", '[[ $1 ]] && echo "ran $1"\n').chmod(0o755)
    result = sandbox.run("bash", "-c", f"PATH=$PWD:$PATH {HANGWATCH} run true it; exit")
    assert result.stdout == "ran it\n"


def test_an_empty_environment_gains_only_our_variables(sandbox):
    lines = sandbox.run("env", "-i", HANGWATCH, "run", "env").stdout.split()
    assert [line.partition("=")[0] for line in lines] == [
        "HANGWATCH_WATCHER",
        "HANGWATCH_LEDGER_FILE",
        "TORCH_FR_BUFFER_SIZE",
    ]


def test_pythoninspect_is_for_the_job(sandbox):
    result = sandbox.run(HANGWATCH, "run", "sh", "-c", "exit 3", env={"PYTHONINSPECT": "1"})
    assert (result.returncode, result.stderr) == (3, "")
