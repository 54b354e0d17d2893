"""The child has exited, but only the fork server could say so, and that is stopped."""

import multiprocessing
import os
import signal

import marks

CASE = {"causes": ["stopped"], "mentions": "stopped"}


def stop_the_server():
    os.kill(os.getppid(), signal.SIGSTOP)


if __name__ == "__main__":
    child = multiprocessing.get_context("forkserver").Process(target=stop_the_server)
    child.start()
    marks.waiter()
    child.join()
