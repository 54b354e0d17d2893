"""A phase that is quiet for longer than either timeout, inside a section that allows it."""

import time

import marks

import hangwatch

CASE = {"options": "--heartbeat-timeout 5", "finished": 1, "needs_run": True}

hangwatch.beat()
with hangwatch.section("wait for quota", timeout=60):
    time.sleep(15)
hangwatch.beat()
marks.finished()
