"""A logger only looks at the queue that the main thread waits on."""

import queue
import threading
import time

import marks

CASE = {"causes": ["no-progress"]}


def main():
    results = queue.Queue()

    def monitor():
        while True:
            print("queue depth", results.qsize(), flush=True)
            time.sleep(1)

    threading.Thread(target=monitor, daemon=True).start()
    marks.culprit()
    results.get()


main()
