"""Commands in a container: PID, mount and network namespaces, and an overlay as the root.

Its files begin as a copy of this machine's. The folder that it is started in is at `VOLUME`, behind
an absolute link. The system's Python is at `PYTHON`, where the machine has none, and the packages
of these tests are at `PACKAGES`.
"""

import functools
import os
import shutil
import subprocess
import sysconfig

import pytest

VOLUME, PYTHON, PACKAGES = "/job", "/opt/distribution/python3", "/srv/site-packages"
_SYSTEM_PYTHON = "/usr/bin/python3"
# What the shipped unit leaves to the agent.
AS_THE_UNIT = [
    "setpriv",
    "--bounding-set=-all,+sys_ptrace,+kill,+dac_read_search",
    "--inh-caps=-all",
]
_UNSHARE = ["unshare", "--pid", "--mount", "--net", "--fork", "--kill-child"]
_SET_UP = f"""
    set -e
    volume=$PWD
    mount -t tmpfs none /mnt && cd /mnt && mkdir upper work root
    mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root && cd root
    mkdir -p srv/volume {os.path.dirname(PYTHON)[1:]} && ln -s /srv/volume .{VOLUME}
    cp {_SYSTEM_PYTHON} .{PYTHON}
    mount --bind "$volume" srv/volume
    mount --rbind /dev dev && mount -t tmpfs none dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 none dev/pts && mount --bind dev/pts/ptmx dev/ptmx
    mount -t proc none proc
    mkdir .{PACKAGES} && mount --bind {sysconfig.get_path("purelib")} .{PACKAGES}
    mount -t tmpfs none tmp
    echo "::ffff:127.0.0.1 localhost" >>etc/hosts
    pivot_root . mnt && cd {VOLUME} && umount --lazy /mnt
    ip link set lo up
    exec "$@"
"""
_NEW_USER_NAMESPACE = 0x10000000


def container(*, first_uid=None):
    """What to put before a command. Its root is really `first_uid`, if that is given."""
    shift = [PYTHON, "-c", _SHIFT, str(first_uid)] if first_uid else []
    return [*_UNSHARE, "sh", "-c", _SET_UP, "sh", *shift]


# `unshare --map-users` needs a set-uid helper, so a child that stays outside writes the maps.
_SHIFT = f"""
import ctypes, os, sys
entered, tell = os.pipe()
if (outside := os.fork()) == 0:
    os.read(entered, 1)
    for name in ("uid_map", "gid_map"):
        with open(f"/proc/{{os.getppid()}}/{{name}}", "w") as file:
            file.write(f"0 {{sys.argv[1]}} 65536")
    os._exit(0)
assert ctypes.CDLL(None).unshare({_NEW_USER_NAMESPACE}) == 0
os.write(tell, b"1")
os.waitpid(outside, 0)
os.setgid(0)
os.setuid(0)
ctypes.CDLL(None).prctl(1, 9)  # A new user has lost the signal that `--kill-child` set.
os.execvp(sys.argv[2], sys.argv[2:])
"""


@functools.cache
def _has_containers():
    if os.geteuid() or not all(map(shutil.which, ("unshare", "setpriv", "ip", _SYSTEM_PYTHON))):
        return False
    trial = subprocess.run([*container(), "true"], capture_output=True, check=False)
    return trial.returncode == 0


needs_containers = pytest.mark.skipif(not _has_containers(), reason="needs root and overlayfs")
