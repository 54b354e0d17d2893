"""System calls that work on files without reading or writing them."""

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
