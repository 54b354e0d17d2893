"""One child holds a POSIX lock and waits on an idle event loop; the parent polls for the lock."""

import asyncio
import contextlib
import fcntl
import os
import time

import marks

CASE = {"causes": ["lock-wait"], "mentions": "cache.db"}


async def hold(ready):
    with open("cache.db", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        os.write(ready, b"x")
        marks.culprit()
        await asyncio.Event().wait()


told, ready = os.pipe()
if os.fork() == 0:
    asyncio.run(hold(ready))
os.read(told, 1)
marks.waiter()
while True:
    with open("cache.db", "a") as file, contextlib.suppress(OSError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    time.sleep(0.1)
