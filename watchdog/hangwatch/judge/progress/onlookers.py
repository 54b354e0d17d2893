"""Another `hangwatch run` and its tools, which are at their busiest while its job is stuck."""

from hangwatch.injob.names import WATCHER_VARIABLE
from hangwatch.judge.history import History
from hangwatch.judge.records import NEVER, ProcessHistory
from hangwatch.libraries.watchers import is_tool


def _job_of(history: History, process: ProcessHistory) -> list[ProcessHistory]:
    """A `run`'s command and the orphans that it has adopted, dead ones too."""
    if process.hangwatch_command != "run":
        return []
    mark = str(process.sample.inner_pid)
    return [
        c for c in history.children(process) if c.sample.variables.get(WATCHER_VARIABLE) == mark
    ]


def only_looks_on(history: History, process: ProcessHistory) -> bool:
    """A watcher whose job is not in sight, such as one that is starting, is like any process."""
    return is_tool(process.argv) or any(child.alive for child in _job_of(history, process))


def job_changed_at(history: History, run: ProcessHistory) -> float:
    """A process's light work is forgotten when it exits, so the exit itself has to count."""
    job = _job_of(history, run)
    return max((p.first_seen if p.alive else p.exited_at for p in job), default=NEVER)
