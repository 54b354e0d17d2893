"""Starts multiprocessing children by the method given, and waits."""

import multiprocessing
import sys

from marks import stay

if __name__ == "__main__":
    for number in range(2):
        context = multiprocessing.get_context(sys.argv[1])
        context.Process(target=stay, args=[f"child{number}"]).start()
    stay("parent")
