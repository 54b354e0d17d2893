"""Waits to read or write a pipe."""

from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory
from hangwatch.judge.waits.links import Link, Waiting
from hangwatch.judge.waits.resolvers.inherited import only_inherits, without_bystanders
from hangwatch.libraries.rules import Kind, Trait


def _has_lost_its_parent(view: JobView, process: ProcessHistory) -> bool:
    parent = view.history.parent(process)
    if process.pid == view.history.root or process.pid in view.history.job_ancestors:
        return False
    return parent is None or not parent.alive or process.sample.ppid != parent.pid


def _other_ends(waiting: Waiting) -> set[int]:
    """Who could write what it reads, or read what it writes. That may include itself."""
    names = {*waiting.wait.reads, *waiting.wait.writes} - {waiting.history.stdin}
    if not names & waiting.process.resources.keys():
        return {p.pid for p in waiting.history.live() if names.intersection(p.sample.pipes)}
    inputs = (pipe for pipe in waiting.resources(waiting.wait.reads) if pipe.name in names)
    writers = {pid for pipe in inputs for pid in pipe.writers}
    return writers | {
        pid for pipe in waiting.resources(waiting.wait.writes) for pid in pipe.readers
    }


def _only_inherited(waiting: Waiting, holders: list[ProcessHistory]) -> bool:
    """The child that was to write has exited, and its siblings got the pipe by accident."""
    if waiting.wait.rule is not None or len(waiting.wait.reads) != 1:
        return False
    has_exited = any(
        not c.alive and waiting.wait.reads[0] in c.sample.pipes for c in waiting.children()
    )
    return has_exited and all(waiting.view.kind(holder) is not Kind.PIPE for holder in holders)


def _may_have_had_it(waiting: Waiting, child: ProcessHistory) -> bool:
    """One from an earlier round, which was ended just before this wait, had other pipes."""
    pipes = child.sample.pipes
    return child.alive or not pipes or not set(waiting.wait.reads).isdisjoint(pipes)


def pipe(waiting: Waiting) -> Link:
    ends, children = _other_ends(waiting), waiting.children()
    holders = list(filter(None, map(waiting.history.processes.get, waiting.others(ends))))
    strangers = waiting.others(ends - waiting.history.processes.keys())
    if any(holder.is_fork_server for holder in holders):
        return Link([child.pid for child in waiting.busy_children()])
    holders = [holder for holder in holders if not holder.is_infrastructure]
    # Both ends of a multiprocessing queue stay open, so a dead producer goes unnoticed.
    holds_both_ends = waiting.process.pid in ends and bool(waiting.wait.reads)
    is_alone = not (holders or strangers or waiting.view.helpers(waiting.process))
    lost = waiting.failed([child for child in children if _may_have_had_it(waiting, child)])
    if lost and holds_both_ends and (is_alone or Trait.MISSES_A_DEAD_WRITER in waiting.wait.traits):
        return Link(lost, "lost-worker")
    concerned = without_bystanders(waiting.view, ends)
    holders = [holder for holder in holders if holder.pid in concerned]
    if waiting.wait.reads and holders and all(only_inherits(waiting.view, pid) for pid in ends):
        return Link([holder.pid for holder in holders], "pipe-held", final=True)
    detached = [holder for holder in holders if _has_lost_its_parent(waiting.view, holder)]
    own = [holder for holder in holders if holder in children and holder not in detached]
    if own and not _only_inherited(waiting, own):
        return Link([holder.pid for holder in own])
    if waiting.wait.reads and (keeping := [holder.pid for holder in own or detached] + strangers):
        tops = [h.pid for h in own or detached if h.sample.parent not in keeping]
        return Link(tops + strangers, "pipe-held", final=True)
    is_own_pipe = (
        is_alone
        and waiting.process.pid in ends
        and len((*waiting.wait.reads, *waiting.wait.writes)) == 1
    )
    is_deadlock = is_own_pipe and bool(waiting.process.resources)
    return Link([holder.pid for holder in holders] + strangers, "deadlock" if is_deadlock else None)
