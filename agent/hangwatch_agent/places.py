"""The agent's folders: those it is given, else the system's, else the user's own."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hangwatch import trust
from hangwatch.bus.control import runtime_dirs
from hangwatch.errors import HangwatchError
from hangwatch_agent.config import SYSTEM_STATE_DIR, Config


class Places(NamedTuple):
    state: Path
    incidents: Path
    runtime: Path


def _make(folder: Path, mode: int, *, was_chosen: bool) -> None:
    is_new = not folder.is_dir()
    if is_new and not folder.parent.is_dir():
        _make(folder.parent, mode | 0o111, was_chosen=True)
    with trust.reached(folder, create=True) as handle:
        status = os.fstat(handle)
        if not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(0, "it is not a folder")
        if is_new and status.st_uid == os.geteuid():
            os.chmod(f"/proc/self/fd/{handle}", mode)
    # A name in /tmp may have been taken by somebody else.
    if not was_chosen and folder.lstat().st_uid != os.geteuid():
        raise PermissionError(0, "it belongs to another user")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(0, "it is not writable")


def _first_usable(name: str, given: object, usual: Sequence[Path], mode: int) -> Path:
    problems = []
    for folder in [Path(str(given))] if given else usual:
        try:
            _make(folder, mode, was_chosen=bool(given))
        except OSError as error:
            problems.append(f"{folder}: {error.strerror}")
        else:
            return folder.absolute()
    raise HangwatchError(f"cannot use the {name} {'; nor '.join(problems)}")


def prepare_places(config: Config) -> Places:
    def from_systemd(variable: str) -> str:
        return os.environ.get(variable, "").partition(":")[0]

    given = config.runtime_dir or from_systemd("RUNTIME_DIRECTORY")
    runtime = _first_usable("runtime directory", given, runtime_dirs(), 0o755)
    # Whoever can replace the socket can pose as the agent.
    if trust.is_stranger(owner := runtime.parent.stat().st_uid):
        raise HangwatchError(f"cannot use the runtime directory {runtime}: uid {owner} can move it")
    if reason := trust.distrust(runtime.stat()):
        raise HangwatchError(f"cannot use the runtime directory {runtime}: {reason}")
    incidents = None
    if chosen := config.given.get("incident_dir"):
        incidents = _first_usable("incident directory", chosen, [], 0o700)
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    usual = [Path(SYSTEM_STATE_DIR), *([Path(home, "hangwatch")] if os.path.isabs(home) else [])]
    # What it remembers and what it has reported belong together.
    given_state = config.state_dir or from_systemd("STATE_DIRECTORY") or incidents
    state = _first_usable("state directory", given_state, [*usual, runtime / "state"], 0o700)
    return Places(state, incidents or state, runtime)
