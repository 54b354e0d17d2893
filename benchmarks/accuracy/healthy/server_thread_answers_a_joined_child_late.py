"""Parent and child seem to wait for each other, but another thread of the parent is to answer."""

import ctypes
import multiprocessing
import os
import socket
import struct
import threading
import time

import marks

CASE = {"stall_timeout": 60, "finished": 1}


def serve():
    """A timer's descriptor stands in for a device: the read has no timeout to be seen."""
    libc = ctypes.CDLL(None)
    timer = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    libc.timerfd_settime(timer, 0, struct.pack("4l", 0, 0, 16, 0), None)
    near.send(os.read(timer, 8))


def ask():
    near.close()
    far.recv(8)


near, far = socket.socketpair()
child = multiprocessing.get_context("fork").Process(target=ask)
child.start()
far.close()
threading.Thread(target=serve).start()
child.join()
marks.finished()
