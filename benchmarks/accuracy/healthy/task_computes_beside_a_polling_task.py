"""One task polls without sleeping, while another works on a state that cannot be read."""

import asyncio
import hashlib
import time
import types

import marks

CASE = {"finished": 1}


async def work(job):
    state, block, end = hashlib.sha256(), bytes(1 << 22), time.monotonic() + 12
    while time.monotonic() < end:
        state.update(block)
        await asyncio.sleep(0)
    job.is_done = True


async def main(job):
    worker = asyncio.create_task(work(job))
    while not job.is_done:
        await asyncio.sleep(0)
    await worker


asyncio.run(main(types.SimpleNamespace(is_done=False)))
marks.finished()
