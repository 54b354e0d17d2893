"""The main thread waits on an event. A sleepy worker sets it through a callback at the end."""

import threading
import time

import marks

CASE = {"finished": 1}


def convert(on_done):
    for shard in range(26):
        print("converted shard", shard, flush=True)
        time.sleep(0.5)
    on_done()


def main():
    over = threading.Event()
    threading.Thread(target=convert, args=[over.set]).start()
    over.wait()
    marks.finished()


main()
