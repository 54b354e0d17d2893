"""Ctrl-C, Ctrl-Z, `fg` and `bg`, typed at a real shell."""

import contextlib
import os
import pty
import signal
import sys

import psutil
import pytest

from tests.support import HANGWATCH, wait_for

RUN = f"{HANGWATCH} run"
READY = "echo $$ >ready"


class Terminal:
    def __init__(self, sandbox, *command):
        self._keyboard, device = pty.openpty()
        os.set_blocking(self._keyboard, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
        env = {"TERM": "dumb", "HISTFILE": os.devnull}
        self.process = sandbox.start("setsid", "--ctty", *command, env=env, **streams)
        os.close(device)
        self._unread = ""

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def expect(self, text):
        """What was shown before it."""

        def is_shown():
            with contextlib.suppress(OSError):
                self._unread += os.read(self._keyboard, 1 << 16).decode()
            return text in self._unread

        wait_for(is_shown, repr(text), seconds=30)
        before, _, self._unread = self._unread.partition(text)
        return before

    def close(self):
        os.close(self._keyboard)


@pytest.fixture
def terminal(sandbox):
    with contextlib.ExitStack() as stack:
        yield lambda *command: stack.enter_context(contextlib.closing(Terminal(sandbox, *command)))


@pytest.fixture
def shell(terminal):
    return terminal("bash", "--norc", "-i", "-b")


def await_state(pid, *, stopped):
    wait_for(lambda: (psutil.Process(pid).status() == psutil.STATUS_STOPPED) == stopped)


@pytest.mark.parametrize(("trap", "code"), [(":", -signal.SIGINT), ("trap 'exit 130' INT", 0)])
def test_ctrl_c_stops_a_script_unless_the_job_deals_with_it(sandbox, terminal, trap, code):
    sandbox.write("job", f"{trap}; {READY}; read line")
    script = terminal("bash", "-c", f"{RUN} sh job; true")
    sandbox.await_file("ready")
    script.type("\x03")
    assert script.process.wait() == code


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_caller_that_is_no_shell_gets_130(sandbox, send):
    run = sandbox.start(HANGWATCH, "run", "sh", "-c", f"{READY}; read line", start_new_session=True)
    sandbox.await_file("ready")
    send(run.pid, signal.SIGINT)
    assert run.wait() == 130


@pytest.mark.parametrize("name", ["TSTP", "STOP", "TTIN", "TTOU"])
def test_a_job_that_stops_itself_gives_the_prompt_back(shell, name):
    shell.type(f"{RUN} sh -c 'kill -{name} $$; exit 7'; echo stopped=$?\n")
    shell.expect(f"stopped={128 + signal.Signals['SIG' + name]}")
    shell.type("fg; echo code=$?\n")
    shell.expect("code=7")


def test_ctrl_z_then_bg_then_fg(sandbox, shell):
    shell.type(f"{RUN} sh -c '{READY}; read line; exit $line'\n")
    sandbox.await_file("ready")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("bg\n")
    # It reads the terminal, which it may not in the background.
    shell.expect("Stopped")
    shell.type("fg; echo code=$?\n5\n")
    shell.expect("code=5")


def test_a_job_that_ignores_ctrl_z_keeps_the_terminal(sandbox, shell):
    sandbox.write("job", f"trap '' TSTP; {READY}; read line; exit $line")
    shell.type(f"{RUN} sh job; echo code=$?\n")
    sandbox.await_file("ready")
    shell.type("\x1a5\n")
    assert "Stopped" not in shell.expect("code=5")


def test_a_shell_as_the_job_can_suspend_and_gets_its_terminal_back(sandbox, shell):
    shell.type(f"INNER=yes {RUN} bash --norc -i\n{READY}\n")
    inner = int(sandbox.await_file("ready"))
    shell.type("suspend\n")
    shell.expect("Stopped")
    shell.type("fg\n")
    await_state(inner, stopped=False)
    shell.type("echo inner=$INNER\n")
    shell.expect("inner=yes")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGCONT, 7), (signal.SIGKILL, 137)])
def test_we_wake_when_only_the_job_is_continued_or_killed(sandbox, shell, number, code):
    shell.type(f"{RUN} sh -c '{READY}; kill -STOP $$; exit 7'\n")
    shell.expect("Stopped")
    os.kill(int(sandbox.await_file("ready")), number)
    shell.expect(f"Exit {code}")


def test_stopping_and_continuing_only_us_reaches_the_job(sandbox):
    # A group of its own in our session, since an orphaned one cannot be stopped.
    run = sandbox.start(HANGWATCH, "run", "sh", "-c", f"{READY}; read line", preexec_fn=os.setpgrp)
    job = int(sandbox.await_file("ready"))
    for number, stopped in (signal.SIGTSTP, True), (signal.SIGCONT, False):
        run.send_signal(number)
        await_state(job, stopped=stopped)
        await_state(run.pid, stopped=stopped)


@pytest.mark.parametrize("caller", ["", "timeout 100"])
def test_with_no_job_control_above_a_stopped_job_is_a_stall(sandbox, terminal, caller):
    job = sandbox.write("job.py", "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)")
    script = terminal(
        "bash", "-c", f"{caller} {RUN} --stall-timeout 1 {sys.executable} {job}; exit"
    )
    assert script.process.wait() == 124
    assert sandbox.incidents()[0]["cause"] == "stopped"
