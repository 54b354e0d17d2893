"""A training loop beats at every step, then spins inside one."""

import marks

import hangwatch

CASE = {"options": "--heartbeat-timeout 5", "causes": ["heartbeat-missed"], "needs_run": True}

for _ in range(10):
    marks.compute(0.2)
    hangwatch.beat()
marks.culprit()
marks.compute(3600)
