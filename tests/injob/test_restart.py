"""`pytest --hangwatch` where its watcher must be an ancestor."""

import os
import pty
import signal
import sys

import pytest

from hangwatch.injob.restart import program_name
from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.support import BIN, is_running, wait_for

# Only the answer about Yama is made up, so that any kernel will do.
AS_UNDER_YAMA = """
    from hangwatch.injob import restart
    restart.takes_an_ancestor = lambda: True
"""
SUITE = """
    import os, signal, time
    def is_below_watcher():
        return os.environ.get("HANGWATCH_WATCHER") == str(os.getppid())
    def test_below():
        assert is_below_watcher() and "HANGWATCH_RESTART_FAILED" not in os.environ
    def test_not_below():
        assert not is_below_watcher() and "HANGWATCH_RESTART_FAILED" not in os.environ
    def test_crashes():
        os.kill(os.getpid(), signal.SIGKILL)
    def test_waits():
        test_below()
        print(os.getpid(), file=open("ready", "w"), flush=True)
        time.sleep(1000)
"""
PYTEST = str(BIN / "pytest")


@pytest.fixture
def suite(sandbox):
    sandbox.write("as_under_yama.py", AS_UNDER_YAMA)
    sandbox.write("test_it.py", SUITE)
    sandbox.write("conftest.py", "print('x', file=open('imports', 'a'), flush=True)")
    sandbox.write("pytest.ini", "[pytest]\naddopts = --hangwatch")
    sandbox.environment |= {
        "PYTHONPATH": str(sandbox.folder),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "as_under_yama,hangwatch.injob.plugin",
    }
    return sandbox


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("/bin/pytest -m slow", "pytest"),
        ("-X dev -Werror -uW ignore -Bm pytest -c x", "pytest"),
        ("--check-hash-based-pycs always -mcoverage run", "coverage"),
        ("-m pdb -m pytest", "pdb"),
        ("-u driver.py -m pytest", "driver.py"),
        ("-c pytest", None),
        ("-i", None),
    ],
)
def test_the_interpreters_program(line, name):
    assert program_name(line.split()) == name


@pytest.mark.parametrize("command", [[PYTEST], [sys.executable, "-Werror", "-m", "pytest"]])
def test_the_user_sees_one_ordinary_run(suite, command):
    result = suite.run(*command, "-k", "below")
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.count("test session starts") == 1
    assert "FAILED test_it.py::test_not_below" in result.stdout and "1 passed" in result.stdout
    assert suite.await_file("imports") == "x\n"


def test_death_by_a_signal_is_passed_on(suite):
    assert suite.run(PYTEST, "-k", "crashes").returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 2), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_signals_reach_pytest(suite, number, code):
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    job = suite.start(PYTEST, "-k", "waits", preexec_fn=default)
    pid = int(suite.await_file("ready"))
    job.send_signal(number)
    assert job.wait() == code
    wait_for(lambda: not is_running(pid))
    assert "cancelled" not in suite.output


def test_a_debugger_on_a_terminal_gets_no_watcher(suite):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb"), open(terminal, "rb") as stdin:
        os.write(keyboard, b"quit\n")
        assert suite.run(PYTEST, "--pdb", "-k", "not_below", stdin=stdin).returncode == 0


def test_pytest_goes_on_if_the_watcher_cannot_start(suite):
    result = suite.run(PYTEST, "-k", "not_below", env={"HANGWATCH_STALL_TIMEOUT": "soon"})
    assert result.returncode == 0, result.stdout
    assert result.stderr.count("soon") == result.stderr.count("going on without a watcher") == 1


def test_a_program_that_calls_pytest_is_not_run_again(suite):
    code = "import pytest, sys; print('before'); sys.exit(pytest.main(['-k', 'not_below']))"
    # Even under this name.
    result = suite.run(sys.executable, suite.write("py.test", code))
    assert (result.returncode, result.stdout.count("before")) == (0, 1), result.stdout


@needs_gvisor
def test_an_xdist_tests_grandchild_has_its_stack(sandbox):
    sandbox.write("rank.py", "import threading\ndef stuck(): threading.Event().wait()\nstuck()")
    sandbox.write(
        "test_it.py",
        """
        import subprocess, sys, pytest
        @pytest.mark.hangwatch(stall_timeout=3)
        def test_stuck():
            subprocess.run(["sh", "-c", f"{sys.executable} -S rank.py; true"])
        def test_after():
            pass
        """,
    )
    result = run_in_gvisor(sandbox, PYTEST, "--hangwatch", "-n1")
    assert result.returncode == 1 and "1 failed, 1 passed" in result.stdout, result
    [incident] = sandbox.incidents()
    assert incident["test"] == "test_it.py::test_stuck"
    [rank] = (p for p in incident["processes"] if p["command"].endswith("rank.py"))
    assert "stuck" in [frame["function"] for frame in rank["threads"][0]["frames"]]
    assert [culprit["pid"] for culprit in incident["culprits"]] == [rank["pid"]]


@needs_gvisor
def test_a_pytest_that_cannot_be_restarted_warns_once(sandbox):
    code = "import pytest; pytest.main(['--hangwatch', '-p', 'hangwatch.injob.plugin'])"
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = run_in_gvisor(sandbox, sys.executable, "-c", code, env=alone)
    [warning] = result.stderr.splitlines()
    assert "hangwatch run -- " in warning
