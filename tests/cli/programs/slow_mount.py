"""`slow_mount.py FOLDER MOUNT` shows FOLDER as a distant file server would.

While a file named `outage` is in the working folder, it does not answer at all.
"""

import os
import sys
import time

import mfusepy

# libfuse 3 moves to the root folder.
FOLDER, MOUNT, OUTAGE = map(os.path.abspath, [*sys.argv[1:], "outage"])
FIELDS = ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid")


def reach(path):
    time.sleep(0.05)
    while os.path.exists(OUTAGE):
        time.sleep(0.05)
    return FOLDER + path


class Slow(mfusepy.Operations):
    use_ns = True

    def getattr(self, path, fh=None):
        status = os.lstat(reach(path))
        return {name: getattr(status, name) for name in FIELDS}

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(reach(path))]

    def read(self, path, size, offset, fh):
        with open(reach(path), "rb") as file:
            return os.pread(file.fileno(), size, offset)

    def unlink(self, path):
        os.unlink(reach(path))

    def rmdir(self, path):
        os.rmdir(reach(path))


mfusepy.FUSE(Slow(), MOUNT, foreground=True, attr_timeout=0, entry_timeout=0)
