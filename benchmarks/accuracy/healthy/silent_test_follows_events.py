"""A test prints nothing while it follows a daemon's slow events (as in cortexlabs/cortex#2076)."""

import asyncio
import os
import socket
import time

import marks

CASE = {"finished": 1}


async def follow(connection):
    reader, _writer = await asyncio.open_unix_connection(sock=connection)
    while await asyncio.wait_for(reader.readline(), 600):
        pass


ours, theirs = socket.socketpair()
if os.fork() == 0:
    for replicas in range(9, 0, -1):
        theirs.sendall(b"%d replicas\n" % replicas)
        time.sleep(1.5)
    os._exit(0)
theirs.close()
asyncio.run(follow(ours))
os.wait()
marks.finished()
