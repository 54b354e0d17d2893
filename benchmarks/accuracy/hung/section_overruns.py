"""A busy section outlasts its own timeout."""

import marks

import hangwatch

CASE = {"causes": ["heartbeat-missed"], "mentions": "compile", "stall_timeout": 45}

hangwatch.beat()
marks.culprit()
with hangwatch.section("compile", timeout=4):
    marks.compute(3600)
