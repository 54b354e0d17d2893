"""More is put on a SimpleQueue than its pipe holds, by the process that would start the reader."""

import multiprocessing

import marks

CASE = {"causes": ["deadlock"]}

if __name__ == "__main__":
    settings = multiprocessing.SimpleQueue()
    marks.culprit()
    settings.put(bytes(1_000_000))
    multiprocessing.Process(target=settings.get).start()
