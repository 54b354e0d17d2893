"""Another `hangwatch run` and its tools, which are at their busiest while its job is stuck."""

from hangwatch.injob.names import WATCHER_VARIABLE
from hangwatch.judge.history import History
from hangwatch.judge.records import ProcessHistory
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


def serves_a_run(history: History, process: ProcessHistory) -> bool:
    """Whether a `run` started it for its own purposes, and not as its command."""
    run = history.parent(process)
    return bool(run and run.hangwatch_command == "run" and process not in _job_of(history, run))
