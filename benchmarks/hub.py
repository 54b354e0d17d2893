"""One real hub under simulated nodes on loopback, all of them in one job.

    python -m benchmarks.hub [--nodes 1024] [--plain]

Each node has its own connection, under CURVE unless --plain, and reports 8 ranks once a second.
After a healthy spell the job stalls: every node sends its stacks and Flight Recorder entries, and
on getting the verdict delivers two revisions of the incident, as when it ends its ranks. This
runs at a tenth of the size and then at the full size, and exits 1 if a goal is missed.
"""

import argparse
import contextlib
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import zmq
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.bus.keys import generate_keys
from hangwatch.bus.sockets import Dialer
from hangwatch.cluster.wire import (
    Collective,
    Evidence,
    GroupRecord,
    Obstacle,
    Part,
    RankState,
    Rendezvous,
    Sketch,
    Wait,
)
from hangwatch.incident.model import Action, Culprit, Frame, Job, Process, Thread

RANKS = 8
HEALTHY_SECONDS = 10
PATIENCE_SECONDS = 180
GOAL_SECONDS, GOAL_MEGABYTES = 5, 500
# How much more a node may cost at the full size than at a tenth of it.
GOAL_GROWTH = 1.5


def stack(name, depth):
    folder = "/opt/venv/lib/python3.11/site-packages/torch/distributed"
    return tuple(
        Frame(function=f"{name}_{i}", file=f"{folder}/{name}_{i}.py", line=i, source="x = f(y)" * 5)
        for i in range(depth)
    )


def log(last):
    entries = (
        Collective(sequence=n, operation="all_reduce", sizes=((4096, 1024),), finished=n < 1000)
        for n in range(last - 47, last + 1)
    )
    return (GroupRecord(name="0", collectives=tuple(entries)),)


STACKS = (stack("waiting", 60), stack("stuck", 60), stack("helper", 8))
LOGS = (log(1000), log(999))


def evidence(ranks, culprit, job):
    threads = tuple(Thread(name=name) for name in ("MainThread", "pin_memory", "feeder"))
    states = [
        RankState(rank=rank, log=1, obstacle=Obstacle(culprits=(Culprit(pid=pid, rank=rank),)))
        if rank == culprit
        else RankState(
            rank=rank, wait=Wait(kind="collective", what="all_reduce"), site=(("train.py", 9),)
        )
        for rank, pid in ranks.items()
    ]
    sketches = [
        Sketch(
            process=Process(pid=pid, ppid=job.pid, role="rank", rank=rank, threads=threads),
            stacks=(int(rank == culprit), 2, 2),
        )
        for rank, pid in ranks.items()
    ]
    return Evidence(
        ranks=tuple(states), sketches=tuple(sketches), stacks=STACKS, logs=LOGS, job=job
    )


class Node:
    def __init__(self, number, count, socket):
        self.host, self.socket, self.serial = f"node{number}", socket, 0
        self.job = Job(pid=100, command="torchrun train.py")
        self.part = Part(
            id=self.host,
            rendezvous=Rendezvous(address="node0", port="29500"),
            world_size=count * RANKS,
            ranks={number * RANKS + local: 101 + local for local in range(RANKS)},
        )
        self.born = time.monotonic()
        self.ruling = self.finding = self.notified_at = None
        self.confirmed = 0

    def report(self, **changes):
        self.serial += 1
        part = replace(self.part, started=time.monotonic() - self.born + 60, **changes)
        report = protocol.Report(serial=self.serial, host=self.host, parts=(part,))
        self.socket.send(protocol.encode(report))

    def stall(self, culprit):
        self.part = replace(self.part, quiet=121.0, limit=120.0, edition="1")
        self.report(evidence=evidence(self.part.ranks, culprit, self.job))

    def deliver(self, revision, status):
        ended = (
            Action(pid=p, signal="SIGTERM", outcome="exited") for p in self.part.ranks.values()
        )
        own = {"host": self.host, "job": self.job, "actions": tuple(ended) * (status == "ended")}
        copy = replace(self.finding.incident, revision=revision, status=status, **own)
        self.socket.send(protocol.encode(protocol.Delivery.of(copy)))

    def receive(self):
        match protocol.from_hub(self.socket.recv_multipart()):
            case protocol.Answer(rulings=[ruling]):
                self.ruling = ruling
            case protocol.Notice(finding=finding) if self.finding is None:
                self.finding, self.notified_at = finding, time.monotonic()
                self.part = replace(self.part, finding=finding.token)
            case protocol.Receipt(revision=revision, wants_whole=False):
                self.confirmed = revision


class Fleet:
    def __init__(self, nodes):
        self.nodes, self._turn, self._due_at = nodes, 0, time.monotonic()
        self._by_socket = {node.socket: node for node in nodes}
        self._poller = zmq.Poller()
        for node in nodes:
            self._poller.register(node.socket, zmq.POLLIN)

    def run_until(self, condition):
        """Reports are spread over each second, as those of real nodes are."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if (now := time.monotonic()) > deadline:
                sys.exit("the hub did not get there in time")
            self._due_at = max(self._due_at, now - protocol.REPORT_SECONDS)
            while self._due_at < now:
                self.nodes[self._turn % len(self.nodes)].report()
                self._turn += 1
                self._due_at += protocol.REPORT_SECONDS / len(self.nodes)
            time.sleep(0.02)
            for socket, _ in self._poller.poll(0):
                while socket.poll(0):
                    self._by_socket[socket].receive()


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


def megabytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def start(stack, count, folder, is_plain):
    keys = None if is_plain else folder / "keys"
    command = [sys.executable, "-m", "hangwatch_agent.hub", "--bind", "tcp://127.0.0.1:*"]
    if keys:
        generate_keys(keys)
        command += ["--keys", str(keys)]
    hub = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE))
    stack.callback(hub.kill)
    endpoint = hub.stderr.readline().decode().split()[-1]
    process = psutil.Process(hub.pid)
    empty = megabytes(process, "VmRSS")
    dialer = Dialer(endpoint, keys, max_bytes=protocol.MAX_MESSAGE_BYTES)
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, count + 16)
    stack.callback(context.destroy, 0)
    nodes = [Node(number, count, dialer.socket(context, zmq.DEALER)) for number in range(count)]
    for node in nodes:
        dialer.connect(node.socket)
    return process, empty, Fleet(nodes)


def measure(count, is_plain):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hub, empty, fleet = start(stack, count, folder, is_plain)
        nodes, culprit = fleet.nodes, count * RANKS * 2 // 3
        fleet.run_until(lambda: all(node.ruling and node.ruling.is_filled for node in nodes))

        before, started = cpu_seconds(hub), time.monotonic()
        fleet.run_until(lambda: time.monotonic() > started + HEALTHY_SECONDS)
        load = (cpu_seconds(hub) - before) / (time.monotonic() - started)

        before = cpu_seconds(hub)
        for node in nodes:
            node.stall(culprit)
        last_report = time.monotonic()
        fleet.run_until(lambda: all(node.finding for node in nodes))
        for revision, status in ((1, "ending"), (2, "ended")):
            for node in nodes:
                node.deliver(revision, status)
            fleet.run_until(lambda wanted=revision: all(n.confirmed == wanted for n in nodes))
        stall_cpu = cpu_seconds(hub) - before
        stall_cpu -= load * (time.monotonic() - last_report)

        (path,) = (folder / "hangwatch-incidents").glob("*.json")
        incident = json.loads(path.read_text())
        named = [(each["host"], each["rank"]) for each in incident["culprits"]]
        assert named == [(f"node{culprit // RANKS}", culprit)], incident["summary"]
        assert [each["status"] for each in incident["fleet"]["outcomes"]] == ["ended"] * count
        return {
            "verdict on the first node, s": min(n.notified_at for n in nodes) - last_report,
            "verdict on every node, s": max(n.notified_at for n in nodes) - last_report,
            "peak memory, MB": megabytes(hub, "VmHWM"),
            "memory above an empty hub, MB": megabytes(hub, "VmHWM") - empty,
            "CPU while healthy, % of a core": 100 * load,
            "CPU for the stall, s": stall_cpu,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--plain", action="store_true", help="without CURVE")
    options = parser.parse_args()
    if options.nodes < 20:
        parser.error("--nodes must be at least 20, so that a tenth is still two nodes")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sizes = options.nodes // 10, options.nodes
    small, full = (measure(count, options.plain) for count in sizes)
    print(f"{'nodes of 8 ranks':34}{sizes[0]:>9}{sizes[1]:>9}  per node")
    growth = {}
    for name, value in full.items():
        if name.startswith(("CPU", "memory")):
            growth[name] = (value / sizes[1]) / max(small[name] / sizes[0], 1e-9)
        ratio = f"  x{growth[name]:.2f}" if name in growth else ""
        print(f"{name:34}{small[name]:9.2f}{value:9.2f}{ratio}")
    goals = {
        f"a verdict within {GOAL_SECONDS} s": full["verdict on every node, s"] <= GOAL_SECONDS,
        f"under {GOAL_MEGABYTES} MB": full["peak memory, MB"] < GOAL_MEGABYTES,
        "linear cost": max(growth.values()) <= GOAL_GROWTH,
    }
    for goal, is_met in goals.items():
        print(f"{goal}: {'met' if is_met else 'MISSED'}")
    return int(not all(goals.values()))


if __name__ == "__main__":
    sys.exit(main())
