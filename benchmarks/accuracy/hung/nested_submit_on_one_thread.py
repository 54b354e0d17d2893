"""A task waits for another on its own full executor (langchain-ai/langchain#10638)."""

from concurrent.futures import ThreadPoolExecutor

import marks

CASE = {"causes": ["deadlock"]}
executor = ThreadPoolExecutor(1)


def outer():
    marks.culprit()
    return executor.submit(int).result()


executor.submit(outer).result()
