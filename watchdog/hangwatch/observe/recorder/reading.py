"""Chooses where a rank's Flight Recorder is read from."""

from hangwatch.errors import HangwatchError
from hangwatch.libraries.torch import RECORDER_VARIABLE
from hangwatch.observe.model import ProcessSample, Recorder
from hangwatch.observe.recorder.memory import read_from_memory
from hangwatch.observe.recorder.server import read_from_server

SERVER_DEADLINE = 2.0


def read_recorder(sample: ProcessSample) -> Recorder | None:
    """From its memory, which alone has the lines, or else from a server that it runs."""
    own = sample.heartbeat.recorder_socket if sample.heartbeat else None
    found = None
    try:
        found = read_from_memory(sample.pid) if "torch" in sample.libraries else None
    except HangwatchError as error:
        found = Recorder(pid=sample.pid, error=f"cannot read the Flight Recorder: {error}")
    if (found and not found.error) or not (path := own or sample.variables.get(RECORDER_VARIABLE)):
        return found
    try:
        return Recorder(pid=sample.pid, groups=read_from_server(sample.pid, path, SERVER_DEADLINE))
    except HangwatchError as error:
        return Recorder(pid=sample.pid, error=str(error))
