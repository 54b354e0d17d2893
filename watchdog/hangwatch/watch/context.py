"""What an incident takes from the machine, beside the verdict."""

import os

from msgspec.structs import replace

from hangwatch.incident import store
from hangwatch.incident.model import Incident, Job, Kind, Worker
from hangwatch.incident.secrets import SecretNames, mask_text, value_masker
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.scene import Scene, pytest_state
from hangwatch.observe import jobfiles, procfs
from hangwatch.observe.channel import Channel
from hangwatch.observe.observer import Observer
from hangwatch.observe.variables import current_variables

RECENT_TESTS = 5
MAX_WORKERS = 256
OUTPUT_TAIL_BYTES = 8192
_OUTPUT_FILES = 8
_PROCESSES_ASKED = 16


def blank_incident(kind: Kind, job: Job | None) -> Incident:
    identifier, created_at = store.new_identity()
    host = os.uname().nodename
    return Incident(
        id=identifier, created_at=created_at, host=host, kind=kind, cause=None, summary="", job=job
    )


def channel_of(observer: Observer, pid: int) -> Channel | None:
    return observer.readers[pid].channel if pid in observer.readers else None


def workers(scene: Scene, observer: Observer) -> tuple[Worker, ...]:
    """The pytest processes that run tests."""
    runners = [p for p in scene.history.live() if scene.pytest_roles.get(p.pid) == "worker"]
    runners = runners or [
        p for p in scene.history.live() if scene.pytest_roles.get(p.pid) == "controller"
    ]
    found = []
    for runner in runners[:MAX_WORKERS]:
        state, channel = pytest_state(scene.test_process(runner)), channel_of(observer, runner.pid)
        is_worker = scene.pytest_roles[runner.pid] == "worker"
        found.append(
            Worker(
                name=runner.sample.variables.get("PYTEST_XDIST_WORKER", "worker")
                if is_worker
                else "main",
                pid=runner.pid,
                test=scene.test(runner),
                phase=state.phase if state else None,
                recent=channel.recent_tests(RECENT_TESTS) if channel else (),
            )
        )
    return tuple(found)


def output_tail(processes: list[ProcessHistory]) -> str | None:
    """The end of the files that these processes print to: pytest's capture dies with them."""
    own = {procfs.link(f"/proc/self/fd/{fd}") for fd in (1, 2)}
    tails: dict[tuple[int, int], str] = {}
    for process in processes:
        for number in (1, 2):
            is_the_log = procfs.link(f"/proc/{process.pid}/fd/{number}") in own
            if len(tails) >= _OUTPUT_FILES or is_the_log:
                continue
            if (fd := jobfiles.open_descriptor(process.pid, number)) is not None:
                status, data = os.fstat(fd), jobfiles.read_tail(fd, OUTPUT_TAIL_BYTES)
                os.close(fd)
                if text := procfs.decode(data).strip("\0\n"):
                    tails[status.st_dev, status.st_ino] = mask_text(text)
    return "\n".join(tails.values()) or None


def as_done(decision: str | None) -> str | None:
    return decision and decision.replace("ending: ", "ended: ", 1)


def without_secret_values(incident: Incident) -> Incident:
    """A job may print the value of one of its secret variables, or pass it as a bare argument."""
    pids = [os.getpid(), *(process.pid for process in incident.processes[:_PROCESSES_ASKED])]
    values = {value for pid in pids for value in current_variables(pid, SecretNames()).values()}
    hide = value_masker(values)
    processes = (
        replace(p, command=hide(p.command), last_error=p.last_error and hide(p.last_error))
        for p in incident.processes
    )
    return replace(
        incident,
        summary=hide(incident.summary),
        evidence=tuple(map(hide, incident.evidence)),
        output_tail=incident.output_tail and hide(incident.output_tail),
        job=incident.job and replace(incident.job, command=hide(incident.job.command)),
        processes=tuple(processes),
    )
