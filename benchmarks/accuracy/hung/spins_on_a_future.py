"""Nothing will complete the future. The test of it takes a lock, in a library's code."""

from concurrent.futures import Future

import marks

CASE = {"causes": ["livelock"]}

result = Future()
marks.culprit()
while not result.done():
    pass
