"""The parent waits for both children to report. One has, and now only listens."""

import multiprocessing
import socket
import threading

import marks

CASE = {"causes": ["no-progress"]}


def serve():
    listener = socket.create_server(("127.0.0.1", 0))
    started.put("server")
    listener.accept()


def load():
    marks.culprit()
    threading.Event().wait()


context = multiprocessing.get_context("fork")
started = context.Queue()
for target in (serve, load):
    context.Process(target=target).start()
marks.waiter()
started.get()
started.get()
