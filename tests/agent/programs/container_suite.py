"""A chain of waits through five processes: a Unix socket, a child, TCP and a lock."""

import fcntl
import multiprocessing
import os
import socket
import threading


def start(target, *arguments):
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.start()
    return process


def hold(is_held):
    with open("/tmp/build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_held.set()
        threading.Event().wait()


def serve(listener):
    with listener.accept()[0], open("/tmp/build.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def stand_by(end):
    end.close()
    threading.Event().wait()


def call(address, end):
    end.close()
    socket.create_connection(address).recv(1)


def wait_for_a_caller(address, end):
    start(stand_by, end)
    os.waitpid(start(call, address, end).pid, 0)
    end.send(None)


def test_stuck():
    start(hold, is_held := multiprocessing.Event())
    is_held.wait()
    with socket.create_server(("127.0.0.1", 8000)) as listener:
        start(serve, listener)
    ours, theirs = multiprocessing.Pipe()
    start(wait_for_a_caller, ("127.0.0.1", 8000), theirs)
    theirs.close()
    ours.recv()
