"""The child is stuck, its logger is not, and the parent copies each line."""

import subprocess
import sys
import threading
import time

import marks

CASE = {"causes": ["no-progress"]}


def log():
    while True:
        print("alive", time.time(), flush=True)
        time.sleep(0.1)


if sys.argv[1:] == ["child"]:
    threading.Thread(target=log, daemon=True).start()
    marks.culprit()
    threading.Event().wait()
marks.waiter()
for line in subprocess.Popen([sys.executable, __file__, "child"], stdout=subprocess.PIPE).stdout:
    print(line, flush=True)
