"""A download says that it waits for a dead one's lock (huggingface/huggingface_hub#2543)."""

import os
import pathlib
import time

import marks

CASE = {"causes": ["stale-lock"], "mentions": "weights.lock"}


def acquire(path):
    while True:
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            print(f"still waiting to acquire {path}", flush=True)
            time.sleep(0.3)


pathlib.Path("weights.lock").touch()
marks.culprit()
acquire("weights.lock")
