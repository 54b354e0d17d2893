"""A service that starts a child and then daemonises, so that the child has a new parent."""

import multiprocessing
import os

from marks import stay

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=stay, args=["child"]).start()
    if os.fork():
        os._exit(0)
    os.setsid()
    stay("daemon")
