"""Kills the watcher at random moments: python -m benchmarks.sudden_death [TIMES]

The job waits where only a native stack or a trace can tell, so some kills fall while it is paused.
"""

import contextlib
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import HANGWATCH, Sandbox, wait_for

JOBS = (
    "import os, time\nwhile not os.path.exists('stop'):\n    time.sleep(0.3)",
    """
    import os, signal, threading
    lock = threading.Lock()
    take = lock.acquire
    signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))
    take(), take()
    """,
)


def trial(seed):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sandbox(Path(folder))) as box:
        job = box.start(sys.executable, box.write("job.py", JOBS[seed % 2]))
        attach = box.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "1")
        status = Path(f"/proc/{job.pid}/status")
        # Half of the trials aim at a pause or at the incident's write, which are brief.
        moment = time.monotonic() + (chance.uniform(0.3, 3.5) if seed % 4 < 2 else 20)
        while time.monotonic() < moment and not box.incident_dir.exists():
            if seed % 8 in (2, 3) and "TracerPid:\t0\n" not in status.read_text():
                break
            time.sleep(0.0005)
        attach.kill()
        when = "while tracing" if "TracerPid:\t0\n" not in status.read_text() else "otherwise"
        attach.wait()
        box.incidents()  # Raises on a torn file.
        box.write("stop", "")
        if seed % 2:
            job.send_signal(signal.SIGUSR1)
        wait_for(lambda: job.poll() is not None, "the job to go on")
        assert job.returncode == 0, f"trial {seed} harmed the job"
        return f"killed {'around the write' if box.incident_dir.exists() else when}"


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        outcomes = Counter(pool.map(trial, range(int(sys.argv[1]) if sys.argv[1:] else 200)))
    print(f"{outcomes.total()} trials, no torn file and no job harmed: {dict(outcomes)}")
