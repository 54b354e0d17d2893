"""Three clients of one server. Each line of input sends 100,000 bytes to the one that it numbers.

The third has only a Unix socket, and gets nothing.
"""

import os
import socket
import sys

SIZE = 100_000


def receive(connection):
    while True:
        connection.sendall(b"1")
        connection.recv(SIZE, socket.MSG_WAITALL)


def start_client(connect):
    if (pid := os.fork()) == 0:
        listener.close()
        for end in ends:
            end.close()
        receive(connect())
    return pid


def send(number):
    ends[number].sendall(bytes(SIZE))
    ends[number].recv(1)


listener, ends, pids = socket.create_server(("127.0.0.1", 0)), [], []
address = listener.getsockname()
for _ in range(2):
    pids.append(start_client(lambda: socket.create_connection(address)))
    ends.append(listener.accept()[0])
own, other = socket.socketpair()
pids.append(start_client(lambda: other))
for end in (*ends, own):
    end.recv(1)
print(*pids, flush=True)
for line in sys.stdin:
    send(int(line))
    print(flush=True)
