"""Starts multiprocessing children by the method given, and waits. They may be given a title."""

import multiprocessing
import os
import sys

from marks import stay


def child(name, title=None):
    os.dup(2)  # As a logger or a crash handler does.
    if title:
        from setproctitle import setproctitle

        setproctitle(title)
    stay(name)


if __name__ == "__main__":
    for number in range(2):
        context = multiprocessing.get_context(sys.argv[1])
        context.Process(target=child, args=[f"child{number}", *sys.argv[2:]]).start()
    stay("parent")
