"""A thread that is no daemon waits for its next request after the work is over."""

import queue
import threading

import marks

CASE = {"causes": ["exit-blocked"], "mentions": "queue"}


def serve(requests):
    for request in iter(requests.get, None):
        print(request)


threading.Thread(target=serve, args=(queue.SimpleQueue(),)).start()
marks.culprit()
