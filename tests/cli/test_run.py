"""`run` in front of a job that is well: everything is the command's own."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support import HANGWATCH, is_running, wait_for

COUNTS_SIGNALS = """
    import os, signal, sys
    number = int(sys.argv[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number, signal.SIGUSR2])
    print(os.getpid(), file=open("ready", "w"), flush=True)
    while signal.sigwait([number, signal.SIGUSR2]) == number:
        print("got it", file=open("received", "a"), flush=True)
    sys.exit(9)
"""


def test_streams_and_exit_code_are_the_commands(sandbox):
    script = "cat; printf 'e\\377' >&2; exit 3"
    result = sandbox.run(HANGWATCH, "run", "--", "sh", "-c", script, input=b"in\0put")
    assert (result.returncode, result.stdout, result.stderr) == (3, "in\0put", "e\ufffd")
    assert not sandbox.incident_dir.exists()


def test_options_after_the_command_are_the_commands(sandbox):
    result = sandbox.run(HANGWATCH, "run", "echo", "--stall-timeout", "--", "-h")
    assert result.stdout == "--stall-timeout -- -h\n"


def test_death_by_signal_is_128_plus_its_number(sandbox):
    assert sandbox.run(HANGWATCH, "run", "--", "sh", "-c", "kill -SEGV $$").returncode == 139


def test_signal_state_and_environment_are_as_without_us(sandbox):
    script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; env | grep -v -E '^(HANGWATCH|_=)' | sort"
    c_locale = {"LC_ALL": "", "LC_CTYPE": "C", "LANG": "C"}
    watched = sandbox.run(HANGWATCH, "run", "--", "sh", "-c", script, env=c_locale)
    assert watched.stdout == sandbox.run("sh", "-c", script, env=c_locale).stdout


def test_inherited_descriptors_reach_the_job(sandbox):
    reader, writer = os.pipe()
    program = f"import os; os.write({writer}, b'token')"
    sandbox.run(HANGWATCH, "run", "--", sys.executable, "-c", program, pass_fds=[writer])
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"token"


def test_a_closed_reader_ends_the_writer(sandbox):
    result = sandbox.run("bash", "-c", f"{HANGWATCH} run -- yes | head -1; exit ${{PIPESTATUS[0]}}")
    assert (result.returncode, result.stdout) == (141, "y\n")


def test_a_script_without_an_interpreter_line_runs(sandbox):
    sandbox.write("step", "echo ran\n").chmod(0o755)
    assert sandbox.run(HANGWATCH, "run", "--", "./step").stdout == "ran\n"


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(sandbox, number, to_group):
    job = sandbox.write("job.py", COUNTS_SIGNALS)
    run = sandbox.start(
        HANGWATCH, "run", "--", sys.executable, job, int(number), start_new_session=True
    )
    sandbox.await_file("ready")
    (os.killpg if to_group else os.kill)(run.pid, number)
    sandbox.await_file("received")
    # This one takes the same way, so a second copy of the first would arrive before it.
    run.send_signal(signal.SIGUSR2)
    assert run.wait() == 9
    assert sandbox.await_file("received") == "got it\n"


def test_the_job_has_the_terminal_and_may_survive_ctrl_c(sandbox):
    job = sandbox.write(
        "job.py",
        """
        import os, signal
        def note(*_):
            print("x", file=open("interrupted", "a"), flush=True)
        signal.signal(signal.SIGINT, note)
        print(os.tcgetpgrp(0) == os.getpgrp(), file=open("ready", "w"), flush=True)
        print(input(), file=open("answer", "w"))
    """,
    )
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    run = sandbox.start("setsid", "--ctty", HANGWATCH, "run", "--", sys.executable, job, **streams)
    try:
        assert sandbox.await_file("ready") == "True\n"
        os.write(keyboard, b"\x03")
        sandbox.await_file("interrupted")
        os.write(keyboard, b"yes\n")
        assert run.wait() == 0
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert (sandbox.await_file("answer"), sandbox.await_file("interrupted")) == ("yes\n", "x\n")


def test_killing_us_leaves_the_job_alone(sandbox):
    run = sandbox.start(
        HANGWATCH, "run", "--", "sh", "-c", "echo $$ >ready; read line; echo $line >done"
    )
    job = int(sandbox.await_file("ready"))
    run.kill()
    run.wait()
    assert is_running(job)
    run.stdin.write(b"finished\n")
    run.stdin.flush()
    assert sandbox.await_file("done") == "finished\n"
    wait_for(lambda: not sandbox.processes(), "our signal probe to go")


def test_the_job_goes_on_when_watching_fails(sandbox):
    broken = sandbox.write(
        "broken.py",
        """
        from hangwatch.cli.main import main
        from hangwatch.observe.observer import Observer
        Observer.snapshot = lambda *_: 1 / 0
        main()
    """,
    )
    run = sandbox.start(sys.executable, broken, "run", "--", "sh", "-c", "read line; exit 7")
    wait_for(lambda: "warning: watching failed" in sandbox.output, "the warning")
    run.stdin.close()
    assert run.wait() == 7
    assert "Traceback" not in sandbox.output


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["run"], 125, "no command"),
        (["run", "--", "no-such-program"], 127, "no-such-program: command not found"),
        (["run", "--", "/etc/passwd"], 126, "Permission denied"),
        (
            ["run", "--stall-timeout", "-5", "--", "true"],
            125,
            "--stall-timeout: '-5' is a negative",
        ),
        (["run", "--stall-timeout", "0", "--", "true"], 125, "longer than 0"),
        (["run", "--test-timeout", "5 minutes", "--", "true"], 125, "not a duration"),
        (["run", "--on-stall", "maybe", "--", "true"], 125, "report, auto, kill"),
        (["run", "--incident-dir", "/etc/passwd/x", "--", "true"], 125, "not a folder"),
        (["run", "--incident-dir", "/proc/x", "--", "true"], 125, "not writable"),
        (["run", "--publish", "nonsense", "--", "true"], 125, "nonsense"),
        (["run", "--no-such-flag", "--", "true"], 125, "--no-such-flag"),
        (["attach", "4194303"], 125, "no process with pid 4194303"),
        (["attach", "abc"], 125, "abc"),
        (["attach"], 125, "PID"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(sandbox, arguments, code, cause):
    result = sandbox.run(HANGWATCH, *arguments, stdin=subprocess.DEVNULL)
    assert result.returncode == code
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
