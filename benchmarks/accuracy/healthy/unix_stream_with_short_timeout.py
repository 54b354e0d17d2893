"""A stream on a Unix socket, read with a timeout short enough to explain every wakeup."""

import os
import socket
import time

import marks

CASE = {"finished": 1}

a, b = socket.socketpair()
if os.fork() == 0:
    for _i in range(24):
        b.sendall(bytes(50000))
        time.sleep(0.5)
    os._exit(0)
b.close()
a.settimeout(1)
while True:
    try:
        if not a.recv(1 << 20):
            break
    except TimeoutError:
        pass
os.wait()
marks.finished()
