"""The main thread takes row after row, while another restarts an optional helper that fails."""

import contextlib
import sqlite3
import subprocess
import sys
import threading
import time

import marks

CASE = {"finished": 1}


def keep_exporter_up():
    while True:
        subprocess.call([sys.executable, "-c", "import time; time.sleep(0.5); import absent"])


def send(rows):
    while True:
        name = next(rows)
        time.sleep(0.3)
        print("sent", name, flush=True)


threading.Thread(target=keep_exporter_up, daemon=True).start()
database = sqlite3.connect(":memory:")
database.execute("create table report(name text)")
database.executemany("insert into report values(?)", [(f"report-{n}",) for n in range(50)])
with contextlib.suppress(StopIteration):
    send(database.execute("select name from report"))
marks.finished()
