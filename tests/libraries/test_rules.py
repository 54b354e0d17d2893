"""A library is data: a file is enough to add one, and no other code knows it by name."""

import ast
import re
import subprocess
import sys

import pytest

from hangwatch import libraries
from hangwatch.cluster import convert
from hangwatch.libraries.matching import (
    all_libraries,
    callee_rules,
    native_rules,
    program_of,
    python_rules,
)
from hangwatch.libraries.rules import Program
from tests.support import ROOT

RULES = (*native_rules(), *python_rules(), *callee_rules())
NEW_LIBRARY = """
from hangwatch.libraries.rules import Kind, Library, WaitRule
LIBRARY = Library(
    packages=("novel",), waits=(WaitRule("novel", Kind.QUEUE, "novel's {0}", "take", "novel/box"),)
)
"""
USES_IT = """
import sys
from hangwatch import libraries
from hangwatch.incident.model import Frame
from hangwatch.libraries.matching import match_python
libraries.__path__ += sys.argv[1:]
wait = Frame(function="Condition.wait", file="/usr/lib/python3.11/threading.py")
print(match_python([wait, Frame(function="Box.take", file="/site-packages/novel/box.py")]).call)
"""


def test_a_new_file_is_a_new_library(tmp_path):
    def described(*folders):
        return subprocess.check_output([sys.executable, "-c", USES_IT, *folders], text=True)

    (tmp_path / "novel.py").write_text(NEW_LIBRARY)
    assert (described(), described(tmp_path)) == ("an event or condition\n", "novel's take\n")


def test_no_two_rules_share_a_name():
    assert len({rule.name for rule in RULES}) == len(RULES)


def test_every_pattern_compiles_and_has_the_groups_that_its_words_use():
    for rule in RULES:
        groups = re.compile(rule.function).groups
        assert rule.what.format(*["call"] * (groups + 1)), rule.name
        re.compile(f"{rule.file}|{rule.calling}")
    for library in all_libraries():
        patterns = [rule.call for rule in library.code] + [rule.name for rule in library.threads]
        re.compile("|".join(patterns + [rule.command or "" for rule in library.programs]))
        assert all(bool(rule.command) != bool(rule.argument) for rule in library.programs)


def test_only_the_wire_reads_a_rules_name():
    def reads_one(path):
        nodes = ast.walk(ast.parse(path.read_text()))
        owners = (n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == "name")
        return any(re.search(r"\brule$", ast.unparse(owner)) for owner in owners)

    sources = (path for top in ("watchdog", "agent") for path in (ROOT / top).rglob("*.py"))
    readers = {path.relative_to(ROOT).as_posix() for path in sources if reads_one(path)}
    # `matching` reads a ThreadRule's, which is a pattern.
    assert readers - {"watchdog/hangwatch/libraries/matching.py"} == {
        f"watchdog/{convert.__name__.replace('.', '/')}.py"
    }


@pytest.mark.parametrize(
    ("command", "own", "forked"),
    [
        ("python -m torch.distributed.run train.py", Program.LAUNCHER, None),
        ("/venv/bin/python /venv/bin/pytest -n 2", Program.PYTEST, None),
        (
            "python -c from multiprocessing.forkserver import main; main(3)",
            Program.FORK_SERVER,
            Program.SPAWNED_CHILD,
        ),
        ("python serve.py", None, None),
    ],
)
def test_a_fork_is_not_the_program_whose_command_line_it_has(command, own, forked):
    argv = command.split()
    assert (program_of(argv), program_of(argv, forked=True)) == (own, forked)


@pytest.mark.parametrize(
    ("argv", "program"),
    [
        (["python", "-c", "#" * 2000, "--multiprocessing-fork"], Program.SPAWNED_CHILD),
        (["frozen", "--multiprocessing-fork", "pipe_handle=5"], Program.SPAWNED_CHILD),
        (
            ["sh", "-c", "while pgrep -f -- --multiprocessing-fork ; do :; done"],
            Program.RESUMES_ITS_CALLS,
        ),
        (["python", "monitor.py", "--match", "python --multiprocessing-fork"], None),
    ],
)
def test_a_flag_counts_only_as_a_whole_argument(argv, program):
    assert program_of(argv) is program


def test_a_failure_to_list_the_libraries_is_not_remembered(monkeypatch):
    all_libraries.cache_clear()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="cannot be listed"):
        patch.setattr(libraries, "__path__", ["/nonexistent"])
        all_libraries()
    assert all_libraries()


@pytest.mark.parametrize(
    ("command", "is_sidecar"),
    [
        ("/venv/lib/python3.11/site-packages/wandb/bin/wandb-core --pid 7", True),
        ("/venv/bin/python /venv/bin/tensorboard --logdir runs", True),
        ("python -m mlflow server --port 5000", True),
        ("/venv/bin/python -u /venv/site-packages/ray/_private/log_monitor.py", True),
        ("python train.py --logger tensorboard", False),
        ("mlflow run .", False),
        ("pip install wandb-core", False),
    ],
)
def test_a_sidecar_is_known_by_its_program_and_not_by_an_argument(command, is_sidecar):
    assert (program_of(command.split()) is Program.SIDECAR) == is_sidecar
