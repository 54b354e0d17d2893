"""Made-up nodes in front of the hub's real judge, on a clock that the test moves."""

import pytest
from msgspec.structs import replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.cluster.convert import KINDS, log_to_wire
from hangwatch.cluster.wire import Evidence, Obstacle, Part, RankState, Rendezvous, Sketch, Wait
from hangwatch.incident.model import Culprit, Frame, Process, Thread
from hangwatch.libraries.rules import Kind
from hangwatch_agent.hub.judging import GroupJudge

TIMEOUT = 20.0


def waits(operation="all_reduce", kind=Kind.COLLECTIVE, **fields):
    wait = Wait(kind=KINDS[kind], what=operation, operation=operation, **fields)
    return RankState(rank=0, wait=wait, site=((f"{operation}.py", 1),))


def blocked(**obstacle):
    wait = Wait(kind="lock", what="a lock")
    return RankState(rank=0, wait=wait, obstacle=Obstacle(**obstacle))


def died(ago, code=1):
    return RankState(rank=0, exited=ago, exit_code=code, obstacle=Obstacle())


class FakeNode:
    """Its pids are the same as every other node's."""

    def __init__(self, name, ranks, world_size, started_at, host=None, aliases=(), **place):
        self.name, self.host, self.started_at, self.is_heard = name, host or name, started_at, True
        self.part = Part(
            id=name,
            rendezvous=Rendezvous(**{"address": "head", "port": "29500"} | place),
            world_size=world_size,
            ranks={rank: 100 + local for local, rank in enumerate(ranks)},
            aliases=aliases,
        )

    def change(self, **fields):
        self.part = replace(self.part, **fields)

    def stall(self, *states, logs=((),), **fields):
        """The last state stands for the remaining ranks."""
        ranks, sketches, stacks = [], [], {}
        for local, (rank, pid) in enumerate(self.part.ranks.items()):
            state = replace(states[min(local, len(states) - 1)], rank=rank)
            if state.obstacle:
                own = (Culprit(pid=pid, rank=rank),)
                state = replace(state, obstacle=replace(state.obstacle, culprits=own))
            ranks.append(state)
            file = state.site[0][0] if state.site else "own.py"
            stack = stacks.setdefault((Frame(function="f", file=file, user=True),), len(stacks))
            process = Process(pid=pid, ppid=1, role="rank", rank=rank, threads=(Thread(name="m"),))
            sketches.append(Sketch(process=process, stacks=(stack,)))
        logs = tuple(map(log_to_wire, logs))
        evidence = Evidence(
            ranks=tuple(ranks), sketches=tuple(sketches), stacks=tuple(stacks), logs=logs
        )
        edition = str(hash(repr(evidence)))
        stalled = {"quiet": TIMEOUT, "limit": TIMEOUT, "edition": edition, "evidence": evidence}
        self.change(**stalled | fields)


class FakeFleet:
    def __init__(self):
        self.now, self.nodes, self.findings = 1000.0, [], []
        self.group_judge = GroupJudge(self.now - 60, pytest.fail)

    def add(self, name, ranks, world_size=2, ago=0.0, **options):
        self.nodes.append(FakeNode(name, ranks, world_size, self.now - ago, **options))
        return self.nodes[-1]

    def restart_hub(self):
        self.group_judge = GroupJudge(self.now, pytest.fail)

    def run(self, seconds=1):
        for _ in range(seconds):
            self.now += 1
            for node in (node for node in self.nodes if node.is_heard):
                part = replace(node.part, started=self.now - node.started_at)
                sent = protocol.encode(protocol.Report(serial=1, host=node.host, parts=(part,)))
                self.group_judge.take_report(
                    protocol.from_node([sent]), node.name.encode(), self.now
                )
            self.findings += [finding for finding, _ in self.group_judge.judge(self.now)]

    def ruling(self, node):
        return self.group_judge.members[node.name].ruling

    def groups(self):
        return sorted(sorted(m.part.id for m in group.members) for group in self.group_judge.groups)

    def verdict(self):
        """The cause, and each culprit's host and rank."""
        self.run()
        (finding,) = self.findings
        incident = finding.incident
        return incident.cause, [(culprit.host, culprit.rank) for culprit in incident.culprits]
