"""Commands inside gVisor, without CAP_SYS_PTRACE. It has a real Yama, in mode 1."""

import os
import shutil

import pytest

needs_gvisor = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("runsc"), reason="needs root and runsc"
)


def launcher(state):
    """What to put before a command. `state` is a folder for runsc itself.

    The command sees this machine's files, and has its own processes and loopback. Its output must
    be a pipe, since runsc writes a file at offsets of its own.
    """
    return [
        *("runsc", "--root", str(state), "--network=none", "--ignore-cgroups"),
        *("do", "--force-overlay=false"),
        *("setpriv", "--bounding-set", "-sys_ptrace", "--inh-caps", "-sys_ptrace"),
    ]


def run_in_gvisor(sandbox, *command, **options):
    """The command is not the sandbox's first process, which signals would not end."""
    first = ["sh", "-c", '"$@"; exit $?', "sh"]
    return sandbox.run(*launcher(sandbox.folder / "runsc"), *first, *command, **options)
