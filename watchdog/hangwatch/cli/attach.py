"""`hangwatch attach`."""

import contextlib
import os
import select
import signal
import sys
import time

import click
import msgspec

from hangwatch.cli.folder import UNNAMED
from hangwatch.cli.options import setting_flags, start_reporting
from hangwatch.config.settings import Settings, load_settings
from hangwatch.errors import HangwatchError
from hangwatch.explain.describe import describe_processes, stack_groups
from hangwatch.judge.decision import Reason, spare
from hangwatch.linux import procfs
from hangwatch.linux.access import require_own_proc, stack_obstacle
from hangwatch.linux.procfs import Stat
from hangwatch.linux.reserve import reserve
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.origin import read_origin
from hangwatch.watch import context
from hangwatch.watch.fleet import open_watcher
from hangwatch.watch.retries import Retries
from hangwatch.watch.run.supervisor import STALLED
from hangwatch.watch.watcher import SHORT_INTERVAL, Watcher

ONCE_SECONDS = 3.0
_ONCE_LIMIT_SECONDS = 20.0


def _find(pid: int) -> Stat:
    status = procfs.read(f"/proc/{pid}/status")
    if (stat := procfs.stat(pid)) is None:
        raise HangwatchError(f"there is no process with pid {pid}")
    if (leader := procfs.number(status, b"Tgid")) != pid:
        raise HangwatchError(f"{pid} is a thread, not a process; attach to {leader}")
    if stat.exited:
        raise HangwatchError(f"process {pid} has already exited")
    if pid == os.getpid() or (not stat.has_memory and stat.state != "Z"):
        raise HangwatchError(f"process {pid} is a kernel thread or hangwatch itself")
    uid = procfs.number(status, b"Uid")
    if uid != os.getuid() and procfs.link(f"/proc/{pid}/cwd") is None:
        raise HangwatchError(
            f"process {pid} belongs to another user (uid {uid}); attach as that user or as root"
        )
    return stat


def _watch(watcher: Watcher) -> None:
    retries = Retries(watcher.reporter.warn)
    with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
        exit_notice = os.pidfd_open(watcher.observer.lineage.root.pid)
        stack.callback(os.close, exit_notice)
        while (delay := retries.attempt(watcher.step)) is not None and not watcher.is_over:
            select.select([exit_notice], [], [], delay)
    watcher.finish()


def _assess_briefly(watcher: Watcher) -> None:
    history, started = watcher.judge.history, time.monotonic()
    patience = min(ONCE_SECONDS, watcher.settings.stall_timeout)

    def step() -> float:
        """The delay before the next, or 0 once enough has been seen."""
        examined = watcher.assess(patience)
        assert watcher.assessment is not None
        has_had_time = history.now >= 2 * patience or (
            history.now > patience + 0.5 and not examined
        )
        is_late = history.suspended or time.monotonic() - started > _ONCE_LIMIT_SECONDS
        is_undecided = any(
            history.now - at > patience / 2 for at in watcher.assessment.progress.values()
        )
        is_clear = watcher.assessment.verdicts or not is_undecided or history.now >= 3 * patience
        return 0 if watcher.is_over or is_late or (has_had_time and is_clear) else SHORT_INTERVAL

    retries = Retries(watcher.reporter.warn)
    while delay := retries.attempt(step):
        time.sleep(delay)


def _look_once(watcher: Watcher) -> None:
    from hangwatch.report.text import render_text

    _assess_briefly(watcher)
    assert watcher.assessment is not None
    history = watcher.judge.history
    decision = spare(Reason.ONLY_LOOKING)
    incidents = [
        watcher.cases.open(verdict, decision).incident for verdict in watcher.assessment.verdicts
    ]
    if not incidents:
        live = [process for process in history.live() if not process.sample.outside]
        watcher.look(Request(stacks=tuple(p.pid for p in live[:256] if p.sample.python)))
        view = watcher.judge.assess().view
        processes, notes = describe_processes(view, live)
        state = (
            "has ended"
            if watcher.is_over
            else "is suspended"
            if history.suspended
            else "is making progress"
        )
        incidents.append(
            msgspec.structs.replace(
                context.blank_incident("stall", watcher.observer.origin.job),
                summary=f"no stall: the job {state}",
                processes=processes,
                stack_groups=stack_groups(view, live),
                notes=tuple(notes),
            )
        )
    for incident in incidents:
        render_text(watcher.reporter.sealed(incident), stream=sys.stdout)


@click.command("attach")
@click.argument("pid", type=click.IntRange(1, 1 << 22), metavar="PID")
@click.option("--once", is_flag=True, help="Look for a few seconds, print stacks and a verdict.")
@click.option("--for-pytest", is_flag=True, hidden=True)
@setting_flags()
def command(pid: int, once: bool, for_pytest: bool, **flags: object) -> int:
    """Watch a running process tree until it ends."""
    defaults = Settings(on_stall="auto" if for_pytest else "report", incident_dir=UNNAMED)
    settings = load_settings(flags, defaults, runs_the_checkout=for_pytest)
    require_own_proc()
    lineage, origin = Lineage(_find(pid), ProcessTable()), read_origin(pid)
    # Leaving never harms the job, so being told to stop is no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with start_reporting(settings) as (reporter, ledger):
        if obstacle := stack_obstacle(pid):
            reporter.warn(f"stacks will not be readable: {obstacle}")
        reserve.fill()
        is_ours = origin.job.uid == os.getuid() and not once
        watcher = open_watcher(lineage, origin, settings, reporter, ledger if is_ours else None)
        try:
            with contextlib.suppress(KeyboardInterrupt), contextlib.closing(watcher):
                (_look_once if once else _watch)(watcher)
        except BrokenPipeError:
            raise
        except Exception as error:
            reason = watcher.observer.secrets.mask(repr(error))
            raise HangwatchError(f"watching failed: {reason}") from error
    return STALLED if watcher.cases.found_stall else 0
