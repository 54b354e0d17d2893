"""The few environment variables that hangwatch reads, as a process has them now.

/proc/PID/environ is the environment at exec, and setproctitle wipes it. Harnesses set RANK and
pytest sets PYTEST_CURRENT_TEST later, so the live table is read from memory where possible.
"""

from collections.abc import Container, Iterable

from hangwatch.observe import procfs
from hangwatch.observe.mappings import read_mappings
from hangwatch.observe.memory import Memory

NAMES = frozenset({
    "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT",
    "TORCHELASTIC_RUN_ID", "TORCH_WORKER_SERVER_SOCKET",
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
    "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_NNODES",
    "PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "HANGWATCH_KEEP",
})  # fmt: skip
MAX_VARIABLES = 4096
MAX_ENTRY_BYTES = 2048
_MAX_BLOCK_BYTES = 1 << 20


def _select(entries: Iterable[bytes], names: Container[str]) -> dict[str, str]:
    pairs = (procfs.decode(entry[:MAX_ENTRY_BYTES]).partition("=") for entry in entries)
    return {name: value for name, _, value in pairs if name in names}


def variables_at_exec(pid: int, names: Container[str] = NAMES) -> dict[str, str]:
    return _select(procfs.read(f"/proc/{pid}/environ", _MAX_BLOCK_BYTES).split(b"\0"), names)


class LiveVariables:
    """Reads one process's table again and again; an entry seen before costs nothing."""

    def __init__(self, names: Container[str] = NAMES) -> None:
        self._names = names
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
        for at in [at for at in table if at not in self._ignored]:
            if wanted := _select([memory.string(at, MAX_ENTRY_BYTES)], self._names):
                found.update(wanted)
            else:
                self._ignored.add(at)
        return found


def current_variables(pid: int, names: Container[str] = NAMES) -> dict[str, str]:
    """For a single look at any process."""
    address = read_mappings(pid, "", any_program=True).environ_address
    with Memory(pid) as memory:
        live = LiveVariables(names).read(memory, address) if address else None
    return variables_at_exec(pid, names) if live is None else live
