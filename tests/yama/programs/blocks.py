"""It waits for an event that nobody sets."""

import threading

import marks

CASE = {"causes": ["no-progress"]}

marks.culprit()
threading.Event().wait()
