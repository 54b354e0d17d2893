"""A thread that writes new files will set the event through a callback."""

import threading
import time

import marks

CASE = {"finished": 1}


class Uploader:
    def __init__(self, on_done):
        self.on_done = on_done
        threading.Thread(target=self.run).start()

    def run(self):
        for i in range(24):
            with open(f"part{i}", "w") as f:
                f.write("x" * 100)
            print("wrote part", i, flush=True)
            time.sleep(0.5)
        self.on_done()


finished = threading.Event()
Uploader(finished.set)
finished.wait()
marks.finished()
