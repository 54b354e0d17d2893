"""A thread that no rule knows takes a new reading in each turn, and sleeps on two lines."""

import threading
import time

import marks
import psutil

CASE = {"causes": ["no-progress"]}


def monitor():
    while True:
        ticks = psutil.cpu_times()
        load = psutil.cpu_percent(interval=1.2)
        print(f"cpu {load}%, idle {ticks.idle}", flush=True)
        time.sleep(1.2)


threading.Thread(target=monitor, daemon=True).start()
marks.culprit()
threading.Event().wait()
