"""One xdist worker blocks while it imports the tests, so no test ever starts."""

import os
import threading

import marks

CASE = {"command": "pytest -n 2 {file}", "causes": ["no-progress"]}

if os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
    marks.culprit()
    threading.Event().wait()


def test_never_runs():
    marks.finished()
