"""over_every_address.py FOLDER, in a network namespace of its own: CURVE beyond loopback."""

import subprocess
import sys
from pathlib import Path

from hangwatch.bus.keys import generate_keys
from hangwatch.bus.publisher import Publisher
from hangwatch.bus.subscriber import Subscriber
from hangwatch.incident.model import Incident

subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
folder = Path(sys.argv[1])
generate_keys(folder, ["node"])
with (
    Publisher("tcp://*:7410", folder / "incidents", folder) as publisher,
    Subscriber("tcp://192.0.2.1:7410", folder / "clients" / "node") as subscriber,
):
    publisher.publish(
        Incident(id="a", created_at="", host="", kind="stall", cause=None, summary="")
    )
    print(subscriber.receive(60).incident.id)
