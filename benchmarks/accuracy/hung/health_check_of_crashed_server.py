"""The server crashed at its start, and is asked for its health (crashr/brute-llama#1)."""

import subprocess
import sys
import time
import urllib.request

import marks

CASE = {"causes": ["no-progress"], "mentions": "127.0.0.1:"}

port = marks.free_port()
subprocess.run([sys.executable, "-c", "import no_such_server"], check=False)
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
marks.culprit()
while True:
    try:
        direct.open(f"http://127.0.0.1:{port}/health")
    except OSError:
        time.sleep(0.1)
