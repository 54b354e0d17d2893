"""The few environment variables that hangwatch reads, as a process has them now.

/proc/PID/environ is the environment at exec, and setproctitle wipes it. Harnesses set RANK and
pytest sets PYTEST_CURRENT_TEST later, so the live table is read from memory where possible.
"""

import functools
from collections.abc import Container, Iterable

from hangwatch.libraries.matching import known_variables
from hangwatch.linux import procfs
from hangwatch.linux.memory import Memory
from hangwatch.masking.secrets import Secrets
from hangwatch.observe.mappings import read_mappings
from hangwatch.text import shorten

KEEP_VARIABLE = "HANGWATCH_KEEP"
MAX_VARIABLES = 4096
MAX_ENTRY_BYTES = 2048
_MAX_BLOCK_BYTES = 2 << 20
_LONGEST_ENTRY_BYTES = 128 << 10


@functools.cache
def usual_names() -> frozenset[str]:
    """The variables that are read unless a caller names others."""
    return known_variables() | {KEEP_VARIABLE}


def _pair(entry: bytes) -> tuple[str, str]:
    name, _, value = procfs.decode(entry).partition("=")
    return name, value


def _select(entries: Iterable[bytes], names: Container[str] | None) -> dict[str, str]:
    pairs, names = map(_pair, entries), usual_names() if names is None else names
    return {name: shorten(value, MAX_ENTRY_BYTES) for name, value in pairs if name in names}


def _entries_at_exec(pid: int) -> list[bytes]:
    return procfs.read(f"/proc/{pid}/environ", _MAX_BLOCK_BYTES).split(b"\0")


def variables_at_exec(pid: int, names: Container[str] | None = None) -> dict[str, str]:
    return _select(_entries_at_exec(pid), names)


def learn_secrets_at_exec(pid: int, secrets: Secrets) -> None:
    """Learn the secrets that it started with, which it may have removed since."""
    for entry in _entries_at_exec(pid):
        secrets.learn_variable(*_pair(entry))


class LiveVariables:
    """Reads one process's table again and again; an entry seen before costs nothing.

    `secrets` learns from every new entry.
    """

    def __init__(self, names: Container[str] | None = None, secrets: Secrets | None = None) -> None:
        self._names, self._secrets = names, secrets
        self._ignored: set[int] = set()

    def read(self, memory: Memory, environ_address: int) -> dict[str, str] | None:
        """None if the memory cannot be read."""
        start = memory.word(environ_address)
        table = memory.words(start, 512)
        if 0 not in table:
            table = memory.words(start, MAX_VARIABLES)
        if not table:
            return None
        table = table[: table.index(0)] if 0 in table else table
        # A wanted entry is read each time, since its address may be reused for a new value.
        found: dict[str, str] = {}
        self._ignored.intersection_update(table)
        room = _MAX_BLOCK_BYTES
        for at in [at for at in table if at not in self._ignored]:
            entry = memory.string(at, MAX_ENTRY_BYTES)
            if len(entry) == MAX_ENTRY_BYTES and room > 0:
                entry = memory.string(at, _LONGEST_ENTRY_BYTES)
                room -= len(entry)
            if wanted := _select([entry], self._names):
                found.update(wanted)
                continue
            self._ignored.add(at)
            if self._secrets:
                self._secrets.learn_variable(*_pair(entry))
        return found


def current_variables(
    pid: int, names: Container[str] | None = None, secrets: Secrets | None = None
) -> dict[str, str]:
    """Its variables now, for a process that is not sampled regularly."""
    address = read_mappings(pid, "", any_program=True).environ_address
    with Memory(pid) as memory:
        live = LiveVariables(names, secrets).read(memory, address) if address else None
    return variables_at_exec(pid, names) if live is None else live


def secrets_of(pid: int) -> Secrets:
    """The secrets in the command line and variables of a process that is not sampled."""
    secrets = Secrets()
    secrets.learn_arguments(procfs.argv(pid))
    learn_secrets_at_exec(pid, secrets)
    current_variables(pid, (), secrets)
    return secrets
