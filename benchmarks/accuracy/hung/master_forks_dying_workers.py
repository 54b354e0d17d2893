"""A server's master forks a new worker for each that fails to boot, and logs every new pid."""

import os
import time

import marks

CASE = {"causes": ["crash-loop"], "within": 15}


def boot():
    for _ in range(6):
        time.sleep(0.1)
    raise ImportError("no module named 'settings'")


def serve():
    while True:
        if (pid := os.fork()) == 0:
            boot()
        print(f"booting worker {pid}", flush=True)
        dead, status = os.wait()
        print(f"worker {dead} exited with {status}", flush=True)


marks.waiter()
serve()
