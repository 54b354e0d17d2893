"""publish.py ENDPOINT STORE: saves and publishes an incident for each name on standard input.

At the name "fatal" it is killed between the two.
"""

import os
import signal
import sys
from pathlib import Path

from hangwatch.bus.publisher import Publisher
from hangwatch.incident.model import Incident
from hangwatch.incident.store import save

store = Path(sys.argv[2])
with Publisher(sys.argv[1], store) as publisher:
    print(publisher.endpoint, flush=True)
    for name in map(str.strip, sys.stdin):
        record = Incident(id=name, created_at="", host="", kind="stall", cause=None, summary="")
        save(store, record)
        if name == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        publisher.publish(record)
