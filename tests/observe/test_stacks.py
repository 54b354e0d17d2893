"""py-spy's output, where it is not what it seems."""

import json
import os

from hangwatch.observe.dumps import parse_dump
from hangwatch.observe.model import ProcessSample, ThreadSample


def test_a_thread_that_never_started_does_not_hide_its_starters_stack():
    pid = os.getpid()
    main = ThreadSample(tid=pid, inner_tid=pid, name="python", state="S")
    process = ProcessSample(pid=pid, start=0, ppid=0, parent=0, name="", state="S", threads=(main,))
    frames = [{"name": "wait", "filename": "job.py", "line": 1}]
    dump = [{"thread_id": 1, "frames": []}, {"thread_id": 1, "frames": frames}]
    [thread] = parse_dump(process, json.dumps(dump).encode()).threads
    assert (thread.tid, thread.frames[0].function) == (pid, "wait")
