"""The queue's own thread loops in the user's code, so the item that was put never arrives."""

import multiprocessing

import marks

CASE = {"causes": ["livelock"]}


class Node:
    def __getstate__(self):
        marks.culprit()
        node = self
        while node.parent:
            node = node.parent


root = Node()
root.parent = root
results = multiprocessing.Queue()
results.put(root)
results.get()
