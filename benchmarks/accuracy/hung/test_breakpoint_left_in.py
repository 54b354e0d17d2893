"""A breakpoint was committed, and the runner's standard input is open and silent."""

import marks

CASE = {"command": "pytest -s {file}", "causes": ["input-wait"], "test": "test_loss"}


def test_loss():
    marks.culprit()
    breakpoint()
