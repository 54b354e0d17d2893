"""A test that leaves a server and a launcher behind, on purpose, and ends when told to."""

import os
import subprocess
import sys
import time

from marks import mark


def test_leaves_a_server():
    server = [sys.executable, "-c", "import marks; marks.stay('server')"]
    subprocess.Popen(server, start_new_session=True)
    subprocess.Popen(["nohup", "./mpirun"], start_new_session=True)
    mark("test")
    while not os.path.exists("go-on"):
        time.sleep(0.05)
