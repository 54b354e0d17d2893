"""The kernel has taken the connection, so no process holds its other end yet."""

import multiprocessing
import os
import signal
import socket

import marks

CASE = {"causes": ["stopped"]}


def serve():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("service")
    listener.listen()
    listening.set()
    marks.culprit()
    os.kill(os.getpid(), signal.SIGSTOP)


context = multiprocessing.get_context("fork")
listening = context.Event()
context.Process(target=serve).start()
listening.wait()
client = socket.socket(socket.AF_UNIX)
client.connect("service")
marks.waiter()
client.recv(1)
