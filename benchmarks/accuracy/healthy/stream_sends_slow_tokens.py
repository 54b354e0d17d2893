"""A server pings while its thread computes, then trickles tokens to a silent client."""

import multiprocessing
import queue
import socket
import threading
import time

import marks

CASE = {"finished": 1}


def generate(tokens):
    marks.compute(6)
    for n in range(9):
        time.sleep(0.9)
        tokens.put(b"data: %d\n" % n)
    tokens.put(b"data: end\n")


def serve(listener):
    peer, tokens = listener.accept()[0], queue.Queue()
    threading.Thread(target=generate, args=(tokens,)).start()
    while True:
        try:
            peer.sendall(tokens.get(timeout=1))
        except queue.Empty:
            peer.sendall(b": ping\n")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=(listener,), daemon=True).start()
    for line in socket.create_connection(listener.getsockname(), timeout=3).makefile():
        if line.startswith("data: end"):
            break
    marks.finished()
