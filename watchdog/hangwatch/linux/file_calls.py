"""System calls that work on files without reading or writing them."""

import ctypes
import os
from collections.abc import Sequence

from hangwatch.linux import procfs
from hangwatch.linux.memory import Memory

# Each has the position of its path among the arguments.
LOOKUPS = {
    "open": 0, "stat": 0, "lstat": 0, "access": 0, "readlink": 0, "getxattr": 0, "lgetxattr": 0,
    "listxattr": 0, "llistxattr": 0, "openat": 1, "newfstatat": 1, "statx": 1, "faccessat": 1,
    "faccessat2": 1, "readlinkat": 1,
}  # fmt: skip
# These fail if the name is taken, so a lock file can be polled with them.
CREATIONS = {"mkdir": 0, "mkdirat": 1, "link": 1, "symlink": 1, "symlinkat": 2, "linkat": 3}
CHANGES = CREATIONS | {
    "unlink": 0, "rmdir": 0, "truncate": 0, "chmod": 0, "chown": 0, "lchown": 0, "setxattr": 0,
    "lsetxattr": 0, "unlinkat": 1, "rename": 1, "fchmodat": 1, "fchownat": 1, "utimensat": 1,
    "renameat": 3, "renameat2": 3,
}  # fmt: skip
PATH_POSITION = LOOKUPS | CHANGES

ON_A_DESCRIPTOR = frozenset({
    "getdents64", "fstat", "fsync", "fdatasync", "syncfs", "sync_file_range", "fallocate",
    "ftruncate", "fchmod", "fchown", "copy_file_range",
})  # fmt: skip

# Every other path that is not the first argument follows a descriptor of its folder.
_TWO_PATHS = ("link", "symlink", "rename")
_AT_FDCWD = -100


def named_path(tid: int, memory: Memory, name: str, arguments: Sequence[int]) -> str | None:
    """The absolute path that the call names, worked out without touching its file system."""
    position = PATH_POSITION.get(name)
    if position is None or not (given := procfs.decode(memory.string(arguments[position], 1024))):
        return None
    has_folder = position > 0 and name not in _TWO_PATHS
    fd = ctypes.c_int32(arguments[position - 1]).value if has_folder else _AT_FDCWD
    folder = procfs.link(f"/proc/{tid}/cwd" if fd == _AT_FDCWD else f"/proc/{tid}/fd/{fd}")
    return os.path.normpath(os.path.join(folder or "/", given))
