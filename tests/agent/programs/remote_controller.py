"""Drives execnet workers from afar: over a socket, and through pipes that outlive their relay."""

import os
import socket
import subprocess
import sys
import time

import execnet
from marks import stay

WORK = """
import os, setproctitle, marks
os.environ.update(PYTEST_XDIST_WORKER="gw0", PYTEST_XDIST_TESTRUNUID="remote")
setproctitle.setproctitle("[pytest-xdist idle]")
marks.stay({name!r})
"""

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
server = f"{sys.executable} -m execnet.script.socketserver 127.0.0.1:{port} </dev/null &"
subprocess.run(server, shell=True, check=True)
while True:
    try:
        over_socket = execnet.makegateway(f"socket=127.0.0.1:{port}")
        break
    except ConnectionRefusedError:
        time.sleep(0.05)
over_socket.remote_exec(WORK.format(name="socket-worker"))

with open("relay", "w") as relay:
    relay.write(f'#!/bin/sh\nexec 9<&0\n{sys.executable} "$@" <&9 9<&- &\n')
os.chmod("relay", 0o755)
over_pipes = execnet.makegateway("popen//python=./relay")
over_pipes.remote_exec(WORK.format(name="pipe-worker"))
stay("controller")
