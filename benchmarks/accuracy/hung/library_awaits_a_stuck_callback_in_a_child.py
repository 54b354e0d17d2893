"""execnet waits on a queue of its own, which does not show that a child was to fill it."""

import sys
import threading

import marks

CASE = {"causes": ["no-progress"]}

if __name__ == "__main__":
    import execnet

    channel = execnet.makegateway().remote_exec(sys.modules[__name__])
    marks.waiter()
    channel.receive()
else:
    marks.culprit()
    threading.Event().wait()
