"""One task of a process executor never ends; the executor's other worker is idle."""

import multiprocessing
import socket
from concurrent.futures import ProcessPoolExecutor

import marks

CASE = {"causes": ["no-progress"], "mentions": "accept"}


def task(n):
    if n == 3:
        marks.culprit()
        socket.create_server(("127.0.0.1", 0)).accept()


if __name__ == "__main__":
    with ProcessPoolExecutor(2, multiprocessing.get_context("forkserver")) as executor:
        marks.waiter()
        list(executor.map(task, range(6)))
