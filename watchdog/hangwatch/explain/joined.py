"""The stall of a rank group on several nodes, in words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hangwatch.durations import format_duration
from hangwatch.explain import phrases
from hangwatch.explain.clues import clue_texts
from hangwatch.explain.phrases import MAX_CLAUSES, Predicate
from hangwatch.explain.waits import wait_text
from hangwatch.incident.model import Culprit, Process
from hangwatch.judge.waits.joined_graph import JoinedGraph, ReportedRank, rank_of
from hangwatch.text import name_ranks, shorten, some

_HOSTS_NAMED = 3
_DECISIONS_NAMED = 4
RESTARTED = "some of its ranks have been started again"

# A host's name, and its ranks.
HostRanks = tuple[str, Iterable[int]]


def _who(ranks: list[ReportedRank]) -> str:
    hosts = some((each.host for each in ranks), _HOSTS_NAMED)
    return f"{name_ranks(each.rank for each in ranks)} on {hosts}"


def _waiting(graph: JoinedGraph, quiet: float) -> list[str]:
    """Ranks are grouped before anything is said, since a list of targets can be very long."""
    alike = defaultdict(list)
    for rank, each in graph.reported.items():
        if each.peer and (wait := each.peer.wait) and wait.is_between_ranks:
            call = wait_text(wait) + (phrases.place(*each.peer.site[0]) if each.peer.site else "")
            awaited = graph.nodes[rank].awaited
            alike[call, id(awaited) if awaited else None].append(each)
    clauses = []
    for (call, _), ranks in sorted(alike.items(), key=lambda item: -len(item[1]))[:MAX_CLAUSES]:
        numbers = list(map(rank_of, graph.nodes[ranks[0].rank].awaited))
        whom = "the others" if ranks[0].rank in numbers else name_ranks(numbers) if numbers else ""
        predicate = phrases.waiting(quiet, call, whom)
        clauses += phrases.clauses(((each, predicate) for each in ranks), _who)
    return clauses


def _state(process: Process | None, culprit: Culprit) -> Predicate:
    where = phrases.place(culprit.frame.file, culprit.frame.line) if culprit.frame else ""
    if process is None:
        return phrases.state("out of sight")
    if process.state == "exited":
        return phrases.exited(process.exit_code, process.last_error)
    if process.state == "stopped":
        return phrases.stopped(where)
    wait = process.threads[0].wait if process.threads else None
    return phrases.blocked(wait + where) if wait else phrases.running(where)


def _stuck(each: ReportedRank, culprit: Culprit) -> Predicate:
    state = _state(each.process, culprit)
    if culprit.pid == each.pid:
        return state
    command = f" ({shorten(each.process.command, 40)})" if each.process else ""
    return phrases.state(f"waiting for pid {culprit.pid}{command}, which {state.one}")


def gaps(
    silent: Sequence[HostRanks], unread: Sequence[HostRanks], missing: Sequence[int]
) -> list[str]:
    """Why some ranks are not accounted for."""

    def named(nodes: Sequence[HostRanks]) -> str:
        hosts = some((host for host, _ in nodes), _HOSTS_NAMED)
        return f"{hosts} ({name_ranks(rank for _, ranks in nodes for rank in ranks)})"

    found = []
    if silent:
        found.append(f"{named(silent)} {'have' if len(silent) > 1 else 'has'} gone silent")
    if unread:
        found.append(f"no stacks have come from {named(unread)}")
    if missing:
        found.append(f"no node has reported {name_ranks(missing)}")
    return found


def clauses(graph: JoinedGraph, quiet: float, deadline: str | None, gaps: list[str]) -> list[str]:
    """`deadline` is a node's own words for one that has passed."""
    stuck = ((each, _stuck(each, each.culprit)) for each in graph.culprits if each.culprit)
    return [
        *([] if deadline is None else [deadline]),
        *_waiting(graph, quiet),
        *phrases.clauses(stuck, _who, MAX_CLAUSES),
        *gaps,
        *(shorten(text, 1000) for text in clue_texts(graph.ranks)),
    ] or ["no rank has worked"]


def driver_faults(faults: Sequence[tuple[str, str]]) -> list[str]:
    """Each is a host, and its own words."""
    return [f"on {host}, {shorten(text, 200)}" for host, text in faults[:_HOSTS_NAMED]]


def no_work(ranks: int, nodes: int, quiet: float) -> str:
    return f"no work was seen in {ranks} ranks on {nodes} nodes for {format_duration(quiet)}"


def decisions(hosts: Mapping[str, Iterable[str]]) -> str:
    """What the nodes decided. `hosts` has the nodes for each decision."""
    each = (f"on {some(nodes, _HOSTS_NAMED)}, {decision}" for decision, nodes in hosts.items())
    return some(each, _DECISIONS_NAMED, "; ")


def processes_cut(listed: int, processes: int, stacks_listed: int, stacks: int) -> str:
    return (
        f"cut: {listed} of {processes} processes are listed, "
        f"for {stacks_listed} of {stacks} different stacks; "
        "stack_groups says which ranks share each"
    )


def frames_cut(budget: int, innermost: int) -> str:
    return f"cut: beyond {budget} frames, threads have their {innermost} innermost"


def culprits_cut(listed: int, ranks: Iterable[int]) -> str:
    return f"cut: {listed} of the culprits are listed; they are {name_ranks(ranks)}"
