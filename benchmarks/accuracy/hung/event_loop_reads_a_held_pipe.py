"""An event loop reads a finished command's output, and the daemon that it left holds the pipe."""

import asyncio
import signal
import subprocess
import sys

import marks

CASE = {"causes": ["pipe-held"]}


async def main():
    pipe = subprocess.PIPE
    child = await asyncio.create_subprocess_exec(sys.executable, __file__, "child", stdout=pipe)
    await child.communicate()


if sys.argv[1:] == ["daemon"]:
    marks.culprit()
    signal.pause()
elif sys.argv[1:] == ["child"]:
    subprocess.Popen([sys.executable, __file__, "daemon"], start_new_session=True)
else:
    marks.waiter()
    asyncio.run(main())
