"""Records the stacks of programs/NAME.py: python -m tests.libraries.record NAME [PYTHON]

The program starts one thread in each wait, names it after the rule, and then creates the
file `ready`. PYTHON is the interpreter that has the library, if ours does not.
"""

import contextlib
import lzma
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.accuracy.record import neutral
from hangwatch.judge.spinning import weigh
from hangwatch.judge.stacks import read_threads
from hangwatch.libraries.matching import match_native, match_python, native_rules, python_rules
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import read_origin
from hangwatch.observe.stack_model import Samples, Stack
from tests.support import Sandbox, wait_for

PROGRAMS, RECORDINGS = (Path(__file__).parent / name for name in ("programs", "data"))
RULES = {rule.name for rule in (*native_rules(), *python_rules())}


def load(path):
    return msgspec.json.decode(lzma.decompress(path.read_bytes()), type=list[Stack])


def _matches(stacks):
    """Each thread's name, with the name of each rule that matches it."""
    for stack in stacks:
        for _, thread in read_threads(stack, command=""):
            for match in filter(None, (match_python(thread.frames), match_native(thread.frames))):
                yield thread.name, match.rule.name


def rules_shown(stacks):
    return {rule for _, rule in _matches(stacks)}


def rules_sampled(looks):
    stacks = (stack for look in looks for each in look.samples for stack in each.stacks)
    found = (weigh(Samples(pid=0, tid=0, stacks=(stack,) * 6)).match for stack in stacks)
    return {match.rule.name for match in found if match}


def rules_named(stacks):
    """The rules after which threads are named."""
    return RULES & {thread.name for stack in stacks for thread in stack.threads}


def unmatched(stacks):
    """The rules that do not match the thread that is named after them."""
    return rules_named(stacks) - {rule for name, rule in _matches(stacks) if name == rule}


def record(name, python=sys.executable):
    python = Path(python).absolute()
    path = RECORDINGS / f"{name}.json.xz"
    shown_before = rules_shown(load(path)) if path.exists() else set()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sandbox(Path(folder))) as box:
        # A copy, or a program that is named after its library would import itself.
        program = box.write("example.py", (PROGRAMS / f"{name}.py").read_text())
        job = box.start(python, program, start_new_session=True)
        observer = Observer(Lineage(procfs.stat(job.pid), ProcessTable()), read_origin(job.pid))
        stacks, reported = [], []

        def is_complete():
            assert job.poll() is None, box.output
            pids = tuple(process.pid for process in observer.snapshot().processes)
            stacks[:] = observer.look(Request(stacks=pids, native=(job.pid,))).stacks
            missing = unmatched(stacks) | (shown_before - rules_shown(stacks))
            if missing and missing not in reported:
                reported.append(missing)
                print("not matched yet:", *sorted(missing))
            return rules_named(stacks) and not missing

        wait_for(lambda: job.poll() is not None or (box.folder / "ready").exists(), "`ready`")
        wait_for(is_complete, "each named thread to match its rule", seconds=30)
    text = msgspec.json.encode(stacks).decode().replace(f"{python.parents[1]}/", "/venv/")
    path.write_bytes(lzma.compress(neutral(text, folder).encode()))
    print("recorded:", *sorted(rules_named(stacks)))


if __name__ == "__main__":
    record(*sys.argv[1:])
