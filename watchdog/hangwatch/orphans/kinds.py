"""What a process looks like, from its command line and variables."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence

from hangwatch.config.options import flag_name
from hangwatch.config.settings import OPTIONS
from hangwatch.libraries.launchers import PORT_VARIABLE
from hangwatch.libraries.matching import program_of, rank_variables
from hangwatch.libraries.rules import Program, RankVariables
from hangwatch.libraries.watchers import own_arguments
from hangwatch.orphans.model import ProcessKind, Resident

INTERPRETER = re.compile(r"(?:^|/)(?:platform-)?python[^/]*$")
_FLAGS_WITH_VALUES = frozenset(map(flag_name, OPTIONS))
_KINDS: dict[Program, ProcessKind] = {
    Program.XDIST_WORKER: "worker",
    Program.RESOURCE_TRACKER: "infrastructure",
    Program.FORK_SERVER: "infrastructure",
    Program.SPAWNED_CHILD: "spawned",
    Program.SPAWNED_POOL_WORKER: "spawned",
    Program.PYTEST: "pytest",
}
# The patterns need only the start of a command line, and a job chooses its length.
_MATCHED_CHARACTERS = 1024


def kind_of(
    argv: Sequence[str], *, python: bool, forked: bool, runs_tests: bool
) -> ProcessKind | None:
    """`runs_tests` is for a script that calls pytest.main(). A fork only copies its title."""
    program = program_of(argv, forked=forked)
    if program is Program.LAUNCHER:
        return "launcher"
    if not python:
        return None
    if own_arguments(argv) is not None:
        return "hangwatch"
    return _KINDS[program] if program else "pytest" if runs_tests and not forked else None


def is_retitled(process: Resident) -> bool:
    """Whether a Python process has replaced its command line, as inference servers' workers do."""
    return bool(process.argv) and not INTERPRETER.search(process.argv[0][:_MATCHED_CHARACTERS])


def is_copy(process: Resident, of: Resident | None) -> bool:
    """Whether it is a fork of `of`. A fork keeps its parent's randomised stack address."""
    return bool(of and process.forked and process.stack_start == of.stack_start)


def is_run(process: Resident) -> bool:
    arguments = own_arguments(process.argv) if process.kind == "hangwatch" else None
    return arguments is not None and "run" in arguments[:1]


def attached_pid(process: Resident) -> int | None:
    """What a `hangwatch attach` watches, as a pid of its own namespace."""
    arguments = own_arguments(process.argv) if process.kind == "hangwatch" else None
    if not arguments or arguments[0] != "attach" or "--once" in arguments:
        return None
    for before, word in itertools.pairwise(arguments):
        if word.isdecimal() and len(word) < 9 and before not in _FLAGS_WITH_VALUES:
            return int(word)
    return None


@functools.cache
def _rank_names() -> tuple[RankVariables, ...]:
    """The rank variables that only ranks and their children have."""
    return tuple(names for names in rank_variables() if not names.needs_group)


def rank_marks(variables: Mapping[str, str]) -> tuple[str | None, ...] | None:
    """Its rank variables, which are equal for a rank and the children that inherit them."""
    numbers = [variables.get(names.rank) for names in _rank_names()]
    return (*numbers, variables.get(PORT_VARIABLE)) if any(numbers) else None


def rank_number(variables: Mapping[str, str]) -> int | None:
    text = next(filter(None, (variables.get(names.rank) for names in _rank_names())), "")
    return int(text) if text.isdecimal() and len(text) < 7 else None


def world_sizes(variables: Mapping[str, str]) -> dict[str, str]:
    wanted = {names.world_size for names in _rank_names()}
    return {name: variables[name] for name in wanted & variables.keys()}


def may_be_native_rank(variables: Mapping[str, str]) -> bool:
    """Whether its launcher starts programs of any language, as MPI's do."""
    return any(names.any_program and names.rank in variables for names in _rank_names())
