"""An executor gets through tasks that only sleep."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import marks

CASE = {"finished": 1}


with ThreadPoolExecutor(2) as pool:
    wait([pool.submit(time.sleep, 0.5) for _ in range(48)])
marks.finished()
