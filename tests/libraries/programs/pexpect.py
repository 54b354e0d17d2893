import pathlib
import threading
import time

import pexpect

silent = pexpect.spawn("cat", timeout=None)
threading.Thread(target=silent.expect, args=("never",), name="pexpect-expect").start()
threading.Thread(target=pexpect.spawn("cat").wait, name="pexpect-wait").start()
pathlib.Path("ready").touch()
time.sleep(1000)
