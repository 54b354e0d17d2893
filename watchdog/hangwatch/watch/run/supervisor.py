"""`run`: the main thread only minds the child, so no fault in watching can harm the job."""

import contextlib
import errno
import math
import os
import signal
import threading
import time
from collections.abc import Sequence

from hangwatch.config.settings import Settings
from hangwatch.errors import HangwatchError
from hangwatch.incident.model import Action
from hangwatch.injob.names import LEDGER_VARIABLE, WATCHER_VARIABLE
from hangwatch.injob.recorder import buffer_variable
from hangwatch.linux import procfs
from hangwatch.linux.access import stack_obstacle
from hangwatch.linux.reserve import reserve
from hangwatch.observe.origin import describe_job
from hangwatch.watch.reporter import Reporter
from hangwatch.watch.run import caller
from hangwatch.watch.run.child import STOPPING, Child, Received
from hangwatch.watch.run.inheritance import Inheritance, original_environment, package_folders
from hangwatch.watch.run.job_control import JobControl
from hangwatch.watch.run.watching import FIRST_SAMPLE_SECONDS, Watching, lineage_of

STALLED = 124
# After a cancelling signal. GitHub follows its SIGINT with SIGTERM after 7.5 s.
EVIDENCE_SECONDS = 2.2
JOB_EXIT_SECONDS = 4.0
CLEARED_SECONDS = 6.3
FINISH_SECONDS = 30.0


class Supervisor:
    def __init__(
        self,
        command: Sequence[str],
        settings: Settings,
        reporter: Reporter,
        ledger: str | None,
        inheritance: Inheritance,
    ) -> None:
        """Starts the command, or raises OSError."""
        environment = original_environment()
        environment[WATCHER_VARIABLE.encode()] = str(os.getpid()).encode()
        environment.pop(LEDGER_VARIABLE.encode(), None)
        if ledger:
            environment[LEDGER_VARIABLE.encode()] = os.fsencode(ledger)
        for name, size in buffer_variable(os.environ, package_folders(command[0])).items():
            environment[name.encode()] = size.encode()
        self._settings, self._reporter = settings, reporter
        reserve.fill()
        try:
            child = Child(command, environment, inheritance)
        except OSError as error:
            if error.errno != errno.EAGAIN or not reserve.release():
                raise
            child = Child(command, environment, inheritance)
        # Bytes that are not UTF-8 have become surrogates, which JSON cannot hold.
        argv = tuple(procfs.decode(os.fsencode(word)) for word in command)
        variables = {procfs.decode(k): procfs.decode(v) for k, v in environment.items()}
        origin = describe_job(child.pid, argv, os.getpid(), variables)
        self._child, self._job_control = child, JobControl(child)
        self._watching = Watching(child, origin, settings, reporter, ledger)
        self._inheritance = inheritance
        self._thread: threading.Thread | None = None
        self._step_at = math.inf
        self._cancelled_at: float | None = None
        self._interrupted_at: float | None = None
        self._interrupt: Received | None = None
        self._missed_interrupt = False
        self._signal = 0

    def _start_watching(self) -> None:
        """If the process limit leaves no thread for it, the main thread takes the steps."""
        if not self._start_thread():
            with reserve.lent():
                if not self._start_thread():
                    self._step_at = time.monotonic() + FIRST_SAMPLE_SECONDS

    def _start_thread(self) -> bool:
        thread = threading.Thread(target=self._watching.run, name="watcher", daemon=True)
        with contextlib.suppress(RuntimeError):
            thread.start()
            self._thread = thread
        return self._thread is not None

    def _cancel(self, number: int, *, job_has_it: bool) -> None:
        self._cancelled_at, self._signal, watching = time.monotonic(), number, self._watching
        # A job that already has the signal is dying, and only what was seen before is evidence.
        watching.note_cancelled(signal.Signals(number).name, 0 if job_has_it else EVIDENCE_SECONDS)
        if self._thread is None:
            watching.record_cancellation()
        until = self._cancelled_at + (0 if job_has_it else EVIDENCE_SECONDS + 0.3)
        while time.monotonic() < until and not watching.recorded.wait(0.05):
            self._child.reap()

    def _mind(self, seconds: float) -> None:
        had_ended = self._child.code is not None
        if (received := self._child.wait(seconds)) is None:
            return
        number, cancels = received.number, self._child.is_cancelled_by(received.number)
        self._job_control.note(received)
        if number == signal.SIGINT:
            self._interrupt = received
            self._missed_interrupt |= had_ended and cancels and self._cancelled_at is None
        if cancels and number == signal.SIGINT and received.from_terminal:
            # A shell or a debugger takes Ctrl-C and goes on. It cancels only a job that exits.
            self._interrupted_at = time.monotonic()
        elif cancels and self._cancelled_at is None:
            self._cancel(number, job_has_it=received.job_has_it)
        if not received.job_has_it:
            is_job_control = received.to_group and number in (*STOPPING, signal.SIGCONT)
            self._child.forward(number, to_group=is_job_control)

    def _clear_tree(self, grace: float, kill_wait: float) -> list[Action]:
        """End the whole job. It uses its own lineage, so it works even if watching has failed."""
        from hangwatch.act.ender import Ender

        try:
            lineage = lineage_of(self._child)
        except HangwatchError as error:
            self._reporter.warn(f"only the command itself can be ended: {error}")
            self._child.forward(signal.SIGKILL)
            return []

        with self._child.reaping_in_bulk() as reap:

            def refresh() -> None:
                reap()
                lineage.refresh()

            actions = Ender(lineage, self._settings.keep, refresh).end(None, grace, kill_wait)
        for action in actions:
            if action.outcome in ("unkillable", "denied"):
                self._reporter.warn(f"pid {action.pid} could not be killed")
        self._child.reap()
        return actions

    def _await_job(self) -> list[Action] | None:
        """What it took to end a job that outstayed its cancellation; None if the job exited."""
        while self._child.code is None:
            now = time.monotonic()
            if self._cancelled_at is None and now >= self._step_at:
                delay = self._watching.step()
                self._step_at = math.inf if delay is None else time.monotonic() + delay
                self._mind(0)
            elif self._cancelled_at is None:
                self._job_control.follow()
                self._mind(min(60, self._step_at - now) if self._child.code is None else 0)
            elif (left := self._cancelled_at + JOB_EXIT_SECONDS - now) > 0:
                self._mind(left)
            else:
                return self._clear_tree(grace=1.0, kill_wait=1.0)
        self._mind(0)
        is_recent = (
            self._interrupted_at and time.monotonic() - self._interrupted_at < CLEARED_SECONDS
        )
        if is_recent and self._child.code and self._cancelled_at is None:
            self._cancel(signal.SIGINT, job_has_it=True)
        return None

    def _finish_watching(self, cleared: Sequence[Action]) -> None:
        self._watching.note_ended(cleared)
        if self._thread is None:
            self._watching.finish()
            return
        limit = time.monotonic() + FINISH_SECONDS + self._settings.kill_grace
        while not self._watching.is_done and time.monotonic() < limit:
            self._mind(0.05)
            if self._cancelled_at is not None:
                limit = min(limit, self._cancelled_at + CLEARED_SECONDS)

    def run(self) -> int:
        """The exit code."""
        child = self._child
        obstacle = stack_obstacle(is_ancestor=True)
        self._start_watching()
        self._inheritance.let_go()
        if obstacle:
            self._reporter.warn(str(obstacle))
        cleared = self._await_job()
        was_cleared = cleared is not None
        self._finish_watching(cleared or ())
        self._mind(0)
        cases = watcher.cases if (watcher := self._watching.loop.watcher) else None
        must_be_gone = self._cancelled_at is not None or (cases and cases.ended_job)
        if must_be_gone and not was_cleared and not child.has_left_nothing():
            self._clear_tree(grace=0.2, kill_wait=0.3)
        child.close()
        if was_cleared or child.code is None:
            return 128 + self._signal
        has_stalled = cases and (cases.ended_job or (cases.ended_part and child.code == 0))
        if has_stalled and not self._inheritance.stand_in:
            return STALLED
        return child.code if child.code >= 0 else 128 - child.code

    def fatal_signal(self, code: int) -> int | None:
        """The signal that we must die of, in place of exiting with `run`'s `code`."""
        if self._inheritance.stand_in:
            return -self._child.code if self._child.code and self._child.code < 0 else None
        return signal.SIGINT if self._must_die_of_interrupt(code) else None

    def _must_die_of_interrupt(self, code: int) -> bool:
        """Whether a script that waits for us would have stopped without us.

        It would if SIGINT killed the job, or came when the job was over and only we were left.
        """
        self._mind(0)
        if self._interrupt and not self._interrupt.to_group:
            return False
        was_killed = self._child.code == -signal.SIGINT and code == 128 + signal.SIGINT
        if not (was_killed or self._missed_interrupt):
            return False
        return caller.is_shell() or bool(self._interrupt and caller.shares_our_group())
