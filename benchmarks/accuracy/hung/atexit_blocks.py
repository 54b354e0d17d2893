"""An exit handler waits for ever."""

import atexit
import queue

import marks

CASE = {"causes": ["exit-blocked"]}


q = queue.Queue()
q.put(1)


def flush():
    marks.culprit()
    q.join()


atexit.register(flush)
