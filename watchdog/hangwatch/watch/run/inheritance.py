"""What our caller meant for the job: signal state, descriptors and environment."""

import contextlib
import ctypes
import errno
import glob
import os
import resource
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence

from hangwatch.linux import procfs
from hangwatch.watch.run import caller

_PR_SET_PDEATHSIG, _PR_SET_PTRACER = 1, 0x59616D61
_OWN_NEEDS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC)


class Inheritance:
    """Create it before we change a signal or open a descriptor of our own.

    We are a `stand_in` if the caller started the job itself, and takes us for it.
    """

    def __init__(self, *, stand_in: bool = False) -> None:
        self.stand_in = stand_in
        self.blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self.ignored = {
            number
            for number in signal.valid_signals()
            if signal.getsignal(number) == signal.SIG_IGN and number not in caller.LOST_SIGNALS
        } | set(caller.lost_ignored_signals())
        self._descriptors = [fd for fd in procfs.numbered_entries("/proc/self/fd") if _is_extra(fd)]

    def start(
        self, command: Sequence[str], environment: Mapping[bytes, bytes]
    ) -> "subprocess.Popen[bytes]":
        """As a shell would. OSError if the command cannot be started."""
        prctl, own_pid = ctypes.CDLL(None).prctl, os.getpid()

        def prepare() -> None:
            prctl(_PR_SET_PTRACER, ctypes.c_ulong(own_pid), 0, 0, 0)
            if self.stand_in:  # SIGKILL cannot be passed on.
                prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            for number in self.ignored:
                signal.signal(number, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)

        def execute(path: str, arguments: Sequence[str]) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                arguments,
                executable=path,
                env=environment,
                close_fds=False,
                preexec_fn=prepare,  # noqa: PLW1509
            )

        path = _find_program(command[0])
        try:
            return execute(path, command)
        except OSError as error:
            if error.errno != errno.ENOEXEC or b"\0" in procfs.read(path, 80):
                raise
        # A script without a #! line.
        shell = caller.script_shell()
        return execute(shell, [shell, path, *command[1:]])

    def let_go(self) -> None:
        """Call once the job has started. Our copy of a pipe or a lock would outlast the job's."""
        with contextlib.suppress(OSError), open(os.devnull, "r+b", buffering=0) as null:
            os.dup2(null.fileno(), 0)
            os.dup2(null.fileno(), 1)
        # A record lock is ours alone, since no child inherits one, and any close would drop it.
        files = {fd: procfs.link(f"/proc/self/fd/{fd}") for fd in self._descriptors}
        locked = {files[fd] for fd in files if b" POSIX " in procfs.read(f"/proc/self/fdinfo/{fd}")}
        for fd, file in files.items():
            if file not in locked:
                with contextlib.suppress(OSError):
                    os.close(fd)
        # Soft limits were meant for the job, which has them now.
        for limit in _OWN_NEEDS:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)


def original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE to its own in the C locale, and the job must not get that."""
    environment = dict(os.environb)
    at_exec = procfs.read("/proc/self/environ", 1 << 24)
    # The file is empty if it cannot be read, but also under `env -i`.
    if b"LC_CTYPE" in environment and (at_exec or len(environment) == 1):
        entries = (entry.partition(b"=") for entry in at_exec.split(b"\0"))
        del environment[b"LC_CTYPE"]
        environment |= {name: value for name, _, value in entries if name == b"LC_CTYPE"}
    return environment


def package_folders(program: str) -> Iterator[str]:
    """Where the job will probably import from: beside its program, or else beside `python3`."""
    for path in map(_find_program, (program, "python3")):
        prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.abspath(path))))
        for pattern in ("lib/python3.*/site-packages", "local/lib/python3.*/dist-packages"):
            yield from glob.iglob(f"{prefix}/{pattern}")


def _is_extra(fd: int) -> bool:
    """Inherited, and not a standard stream. Python opens its own as close-on-exec."""
    try:
        return fd > 2 and os.get_inheritable(fd)
    except OSError:
        return False


def _find_program(name: str) -> str:
    """Popen's own search would pass over a script without #! for a later program of its name."""
    if "/" in name:
        return name
    paths = (os.path.join(folder or ".", name) for folder in os.get_exec_path())
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), name)
