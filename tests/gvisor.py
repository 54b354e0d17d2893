"""Commands inside gVisor, without CAP_SYS_PTRACE. It has a real Yama, in mode 1."""

import os
import shutil

import pytest

needs_gvisor = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("runsc"), reason="needs root and runsc"
)


def launcher(state, capable=False):
    """What to put before a command. `state` is a folder for runsc itself.

    With `capable`, the command keeps CAP_SYS_PTRACE.

    The command sees this machine's files, and has its own processes and loopback. Its output must
    be a pipe, since runsc writes a file at offsets of its own.
    """
    drop = ("setpriv", "--bounding-set", "-sys_ptrace", "--inh-caps", "-sys_ptrace")
    return [
        *("runsc", "--root", str(state), "--network=none", "--ignore-cgroups"),
        *("do", "--force-overlay=false"),
        *(() if capable else drop),
    ]


def run_in_gvisor(sandbox, *command, capable=False, **options):
    """The command is not the sandbox's first process, which signals would not end."""
    first = ["sh", "-c", '"$@"; exit $?', "sh"]
    return sandbox.run(*launcher(sandbox.folder / "runsc", capable), *first, *command, **options)
