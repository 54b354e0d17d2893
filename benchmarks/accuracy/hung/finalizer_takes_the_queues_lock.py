"""An object is collected while its thread holds a queue's lock, and puts itself on that queue."""

import queue

import marks

CASE = {"causes": ["deadlock"]}
returned = queue.Queue()


class Connection:
    def __del__(self):
        returned.put("closed")


marks.culprit()
with returned.mutex:
    Connection()
