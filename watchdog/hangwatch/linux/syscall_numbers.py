"""Names of the system calls that hangwatch decodes, on x86-64 and arm64."""

import os

_NUMBERS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63), "write": (1, 64), "open": (2, None), "stat": (4, None), "lstat": (6, None),
    "poll": (7, None), "pread64": (17, 67), "pwrite64": (18, 68), "readv": (19, 65),
    "writev": (20, 66), "access": (21, None), "select": (23, None), "pause": (34, None),
    "nanosleep": (35, 101), "sendfile": (40, 71), "connect": (42, 203), "accept": (43, 202),
    "sendto": (44, 206), "recvfrom": (45, 207), "sendmsg": (46, 211), "recvmsg": (47, 212),
    "wait4": (61, 260), "fcntl": (72, 25), "flock": (73, 32), "mkdir": (83, None),
    "link": (86, None), "symlink": (88, None), "rt_sigtimedwait": (128, 137),
    "rt_sigsuspend": (130, 133), "futex": (202, 98), "restart_syscall": (219, 128),
    "clock_nanosleep": (230, 115), "epoll_wait": (232, None), "waitid": (247, 95),
    "openat": (257, 56), "mkdirat": (258, 34), "newfstatat": (262, 79), "linkat": (265, 37),
    "symlinkat": (266, 36), "faccessat": (269, 48), "pselect6": (270, 72), "ppoll": (271, 73),
    "splice": (275, 76), "epoll_pwait": (281, 22), "accept4": (288, 242), "statx": (332, 291),
    "msync": (26, 227), "kill": (62, 129), "rename": (82, None), "rmdir": (84, None),
    "unlink": (87, None), "tgkill": (234, 131), "unlinkat": (263, 35), "renameat": (264, 38),
    "renameat2": (316, 276), "faccessat2": (439, 439), "epoll_pwait2": (441, 441),
    "fstat": (5, 80), "fsync": (74, 82), "fdatasync": (75, 83), "truncate": (76, 45),
    "ftruncate": (77, 46), "readlink": (89, None), "chmod": (90, None), "fchmod": (91, 52),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "setxattr": (188, 5),
    "lsetxattr": (189, 6), "getxattr": (191, 8), "lgetxattr": (192, 9), "listxattr": (194, 11),
    "llistxattr": (195, 12), "getdents64": (217, 61), "fchownat": (260, 54),
    "readlinkat": (267, 78), "fchmodat": (268, 53), "sync_file_range": (277, 84),
    "utimensat": (280, 88), "fallocate": (285, 47), "syncfs": (306, 267),
    "copy_file_range": (326, 285), "recvmmsg": (299, 243), "sendmmsg": (307, 269),
    "semop": (65, 193), "semtimedop": (220, 192), "io_getevents": (208, 4),
    "io_pgetevents": (333, 292), "io_uring_enter": (426, 426),
}  # fmt: skip
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)

SYSCALL_NAMES = {
    number: name
    for name, numbers in _NUMBERS.items()
    if _COLUMN is not None and (number := numbers[_COLUMN]) is not None
}
