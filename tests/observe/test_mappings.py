"""A job's program is its own to forge."""

import struct
import subprocess

from elftools.elf.elffile import ELFFile

from hangwatch.observe.mappings import read_mappings
from tests.support import wait_for


def test_a_symbol_table_that_leads_in_a_circle_is_given_up(sandbox):
    source = sandbox.write("job.c", "#include <unistd.h>\nint main() { return pause(); }")
    program = sandbox.folder / "job"
    subprocess.run(["cc", "-Wl,--hash-style=both", "-o", program, source], check=True)
    with program.open("r+b") as file:
        table = ELFFile(file).get_section_by_name(".hash")
        entries = table.params["nbuckets"] + table.params["nchains"]
        file.seek(table["sh_offset"] + 8)
        file.write(struct.pack("I", 1) * entries)
    job = sandbox.start(program)
    # libc's own table still tells.
    wait_for(lambda: read_mappings(job.pid, "job", any_program=True).environ_address)
