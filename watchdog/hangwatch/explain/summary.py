"""A verdict in words."""

import os
import signal
from collections import defaultdict
from collections.abc import Iterable

from hangwatch.durations import format_duration
from hangwatch.incident.model import Cause
from hangwatch.judge.catalogue import COMMUNICATION, Kind
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.verdict import Verdict
from hangwatch.judge.waits import threads
from hangwatch.judge.waits.graph import Graph, Waiter
from hangwatch.judge.waits.rank_waits import Target
from hangwatch.text import number_ranges, shorten

MAX_CLAUSES = 4
_ROLE_NAMES = {
    "controller": "pytest",
    "worker": "the xdist worker",
    "forked-test": "the forked test",
}


def _short_command(process: ProcessHistory) -> str:
    """The program and what it runs. No flag's value is taken, and only a script loses its folder:
    apart from its flag, or from its start, a secret could no longer be told."""
    argv = process.sample.argv
    if process.is_private:
        return "unreadable"
    if "-c" in argv[:4] or not argv:
        return process.sample.name
    words = [argv[0] if " " in argv[0] else os.path.basename(argv[0])]
    for position, word in enumerate(argv[1:8], start=1):
        if word.endswith((".py", ".sh", ".js")):
            words.append(os.path.basename(word))
        elif (position == 1 or argv[position - 1] == "-m") and not word.startswith("-"):
            words.append(word)
    return shorten(" ".join(words[:2]), 40)


def name(view: JobView, process: ProcessHistory) -> str:
    if (rank := view.rank(process)) is not None and view.role(process) == "rank":
        return f"rank {rank}"
    if role := _ROLE_NAMES.get(view.pytest_roles.get(process.pid, "")):
        return f"{role} (pid {process.pid})"
    owner = next((a for a in view.history.ancestors(process) if view.rank(a) is not None), None)
    where = f", below rank {view.rank(owner)}" if owner else ""
    where += ", outside the job" if process.sample.outside else ""
    return f"pid {process.pid} ({_short_command(process)}{where})"


def names(view: JobView, targets: Iterable[Target]) -> str:
    """`ranks 0-5, 7`, and any others one by one."""
    ranks, others = [], []
    for target in targets:
        process = view.history.processes.get(target.pid or 0)
        if process is None and target.rank is not None:
            ranks.append(target.rank)
        elif process is None:
            others.append(f"pid {target.pid} (outside the job)")
        elif view.role(process) == "rank" and (rank := view.rank(process)) is not None:
            ranks.append(rank)
        else:
            others.append(name(view, process))
    if len(others) > 3:
        others[2:] = [f"{len(others) - 2} more"]
    label = [f"rank{'s' * (len(ranks) > 1)} {number_ranges(ranks)}"] if ranks else []
    return " and ".join(label + others)


def _location(thread: ThreadHistory | None) -> str:
    library = (f for f in (thread.frames if thread else ()) if "-packages/" in f.file)
    frame = thread and (thread.user_frame or next(library, None))
    return f" at {os.path.basename(frame.file)}:{frame.line}" if frame else ""


def _doing(graph: Graph, node: Waiter) -> str:
    """The wait with its path, port or thread, and the line that it was called from."""
    wait, process, thread = node.wait, node.process, node.thread
    assert wait is not None and thread is not None
    text = wait.what
    claim = graph.view.claims.get(process.pid)
    found = (process.resources.get(name) for name in (*wait.reads, *wait.writes))
    addresses = [r.address for r in found if r and r.address and r.address not in text]
    if wait.kind is Kind.STORE and claim and claim.address and "FileStore" not in text:
        is_host = wait.row in ("rendezvous", "store-host", "store-connect", "elastic")
        text += f" on {addresses[0] if addresses and not is_host else claim.address}"
    elif addresses and wait.kind in (Kind.SOCKET, Kind.EVENT_LOOP, Kind.STORE):
        text += f" on {addresses[0]}"
    text += _location(
        thread
        if thread.user_frame or not process.main
        else process.main
        if process.main.user_frame
        else thread
    )
    if thread is process.main:
        return text
    outer = graph.view.wait(process)
    awaited = threads.deciding_threads(graph.view, process)
    others = "".join(f", {other.name!r}" for other in awaited[:4] if other is not thread)
    also = f" (and for{others[1:]})" if others else ""
    return (
        f"{outer.what if outer else 'a wait'} for thread {thread.name!r}{also}, which is in {text}"
    )


def _death(process: ProcessHistory) -> str:
    code = process.exit.code if process.exit else None
    if code is None:
        text = "exited"
    elif code < 0:
        known = {number.value: number.name for number in signal.Signals}
        text = f"was killed by {known.get(-code, f'signal {-code}')}"
    else:
        text = f"exited with code {code}"
    error = process.exit.last_error if process.exit else None
    return f"{text}: {shorten(error, 200)}" if error else text


def _state(graph: Graph, node: Waiter) -> str:
    if not node.process.alive:
        return _death(node.process)
    if node.process.is_private:
        return "may not be read by this job's user"
    if node.wait is None:
        return f"is running{_location(node.thread)}"
    if node.wait.kind is Kind.IDLE:
        return "has left its task, by returning or raising, and is idle in its pool"
    if node.wait.kind is Kind.STOPPED:
        return f"is stopped by a signal{_location(node.thread)}"
    holds = any(
        n.link.final and Target(node.process.pid) in n.targets for n in graph.nodes.values()
    )
    return f"{'holds the pipe open and ' * holds}is blocked in {_doing(graph, node)}"


def _plural(text: str, count: int) -> str:
    if count > 1:
        for one, many in (
            ("is ", "are "),
            ("has ", "have "),
            ("was ", "were "),
            ("waits ", "wait "),
            ("holds the pipe open and is ", "hold the pipe open and are "),
        ):
            if text.startswith(one):
                return many + text.removeprefix(one)
    return text


def _clauses(view: JobView, said: Iterable[tuple[Target, str]]) -> list[str]:
    """Processes of which the same is said share one clause."""
    subjects = defaultdict(list)
    for target, text in said:
        subjects[text].append(target)
    return [f"{names(view, who)} {_plural(text, len(who))}" for text, who in subjects.items()]


def _waiting(graph: Graph, nodes: Iterable[Waiter], verb: str) -> list[str]:
    def predicate(node: Waiter) -> str:
        is_everyone = len(node.targets) > 1 and node.process.pid in graph.cycle
        whom = "the others" if is_everyone else names(graph.view, node.targets)
        return f"{verb} in {_doing(graph, node)}" + (f" for {whom}" if whom else "")

    said = ((Target(node.process.pid), predicate(node)) for node in nodes if node.wait)
    return _clauses(graph.view, said)


def _endings(verdict: Verdict) -> list[str]:
    graph, said = verdict.graph, []
    for target in graph.ends:
        if node := graph.nodes.get(target.pid or 0):
            if not node.targets:
                said.append((target, _state(graph, node)))
        elif target.pid is None:
            remote = verdict.spans_machines
            said.append((target, "may be on another machine" if remote else "was never started"))
    return _clauses(graph.view, said)


_REMARKS: dict[Cause, str] = {
    "stale-lock": "no live process holds it",
    "lost-worker": "every live worker is idle, so the work died with a worker",
}


def summarise(verdict: Verdict) -> str:
    graph, overdue = verdict.graph, verdict.overdue
    waited = f"has waited {format_duration(max(verdict.quiet, 1))}"
    waiters = [node for node in graph.nodes.values() if node.targets]
    ends = {target.pid for target in graph.ends}
    # Of a long chain, the ranks and the last link say the most.
    telling = [
        node
        for node in waiters
        if (node.wait and node.wait.kind in COMMUNICATION)
        or any(t.pid in ends for t in node.targets)
        if not graph.cycle or node.process.pid in graph.cycle
    ]
    if waiters:
        clauses = _waiting(graph, telling, "waits" if overdue else waited)[:MAX_CLAUSES]
        clauses += _endings(verdict)[:MAX_CLAUSES]
    elif overdue:
        clauses = _clauses(
            graph.view, ((Target(pid), _state(graph, node)) for pid, node in graph.nodes.items())
        )
    else:
        clauses = _waiting(graph, graph.nodes.values(), waited) or _endings(verdict)
    if overdue:
        subject = (
            "the test" if overdue.cause == "test-timeout" else name(graph.view, overdue.process)
        )
        clauses.insert(0, f"{subject} {overdue.text}")
    clauses = clauses[: 2 * MAX_CLAUSES] + [r.finding for r in graph.ranks if r.finding]
    if verdict.cause == "deadlock" and not graph.cycle:
        clauses += [_other_threads(graph, node) for node in graph.end_nodes[:1]]
    if verdict.cause == "stale-lock" or (verdict.cause == "lost-worker" and not verdict.culprits):
        clauses.append(_REMARKS[verdict.cause])
    return "; ".join(clauses)


def _other_threads(graph: Graph, node: Waiter) -> str:
    others = [
        f"thread {thread.name!r} waits in {wait.what}{_location(thread)}"
        for thread in graph.view.helpers(node.process)
        if thread is not node.thread and (wait := graph.view.thread_wait(node.process, thread))
        if wait.kind is Kind.LOCK
    ]
    return ", and ".join([*others[:3], "no thread is left that could release it"])


def evidence(verdict: Verdict) -> list[str]:
    """The chain from the top of the unit to the culprits."""
    graph = verdict.graph
    lines = []
    if verdict.overdue:
        lines.append(f"{name(graph.view, verdict.overdue.process)} {verdict.overdue.text}")
    if verdict.quiet >= 1:
        count = len(graph.unit.live)
        lines.append(
            f"no work by {count} process{'es' * (count != 1)} for {format_duration(verdict.quiet)}"
        )
    lines += _waiting(graph, (n for n in graph.nodes_from_the_top.values() if n.targets), "waits")
    lines += _endings(verdict) + [result.finding for result in graph.ranks if result.finding]
    if verdict.is_early:
        lines.append(
            "declared before the stall timeout: nothing is left that could end these waits"
        )
    return lines[:40]
