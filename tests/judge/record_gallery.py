"""Records the gallery's stacks: python -m tests.judge.record_gallery [PYTHON]"""

import contextlib
import lzma
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.accuracy.harness import all_names
from benchmarks.accuracy.record import RECORDINGS, load, neutral
from hangwatch.judge import catalogue
from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.model import Look, Request, Stack
from hangwatch.observe.observer import Observer
from hangwatch.observe.origin import read_origin
from tests.support import Sandbox, wait_for

GALLERY = RECORDINGS / "gallery.json.xz"
ROWS = {row.name for row in (*catalogue.NATIVE_ROWS, *catalogue.PYTHON_ROWS)}


def load_gallery():
    return msgspec.json.decode(lzma.decompress(GALLERY.read_bytes()), type=list[Stack])


def rows_of(thread):
    matches = catalogue.match_python(thread.frames), catalogue.match_native(thread.frames)
    return {match[0].name for match in matches if match}


def rows_without_example(gallery):
    looks = (seen for name in all_names() for seen in load(name).observations)
    stacks = [stack for look in looks if isinstance(look, Look) for stack in look.stacks]
    return ROWS.difference(*(rows_of(t) for stack in (*gallery, *stacks) for t in stack.threads))


def main(python):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sandbox(Path(folder))) as box:
        program = Path(__file__).parent / "programs/gallery.py"
        job = box.start(python, program, start_new_session=True)
        observer = Observer(Lineage(procfs.stat(job.pid), ProcessTable()), read_origin(job.pid))
        stacks = []

        def is_complete():
            assert job.poll() is None, box.output
            pids = tuple(process.pid for process in observer.snapshot().processes)
            stacks[:] = observer.look(Request(stacks=pids, native=(job.pid,))).stacks
            missing = rows_without_example(stacks)
            print("not seen yet:", *sorted(missing))
            return not missing

        box.await_file("ready")
        wait_for(is_complete, "an example of every row", seconds=30)
        text = neutral(msgspec.json.encode(stacks).decode(), folder)
    GALLERY.write_bytes(lzma.compress(text.replace(str(Path(python).parents[1]), "/venv").encode()))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else sys.executable)
