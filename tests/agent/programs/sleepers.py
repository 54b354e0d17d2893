"""A multiprocessing child starts three `sleep`s, and waits."""

import multiprocessing
import subprocess

from marks import mark, stay


def child():
    for seconds in ("1001", "1002", "1003"):
        mark(seconds, subprocess.Popen(["sleep", seconds]).pid)
    stay("child")


multiprocessing.get_context("fork").Process(target=child).start()
