"""The program kills a helper on purpose. That death is no reason for the wait that follows."""

import subprocess
import threading
import time

import marks

CASE = {"causes": ["deadlock"]}
first, second = threading.Lock(), threading.Lock()
both_hold_one, done = threading.Barrier(2), threading.Event()


def work(outer, inner):
    with outer:
        both_hold_one.wait()
        with inner:
            done.set()


helper = subprocess.Popen(["sleep", "100"])
time.sleep(2)
helper.kill()
for locks in ((first, second), (second, first)):
    threading.Thread(target=work, args=locks, daemon=True).start()
marks.culprit()
done.wait()
