"""The one way in which orphans are reported and ended, whoever has found them."""

import contextlib
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from hangwatch.act.ender import Ender
from hangwatch.explain.decisions import decision_text
from hangwatch.explain.describe import describe_processes
from hangwatch.explain.orphans import describe_orphans
from hangwatch.incident.model import Action, Incident, Process
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.job.view import JobView
from hangwatch.judge.records import ProcessHistory
from hangwatch.observe.holdings import HeldFiles, listening_ports
from hangwatch.observe.observer import Observer
from hangwatch.orphans.model import Orphan
from hangwatch.watch.context import blank_incident
from hangwatch.watch.job_reporter import JobReporter


def orphans_incident(
    observer: Observer,
    view: JobView,
    doomed: Sequence[ProcessHistory],
    orphans: Sequence[Orphan],
    leftovers: tuple[Process, ...],
    *,
    everything: Decision | None = None,
    first: Collection[int] = (),
) -> Incident:
    """It lists the `doomed`. If they are too many, those in `first` are still listed."""
    described, notes = describe_processes(view, doomed, first)
    processes = [
        replace(p, ports=listening_ports(p.pid)) if observer.may_describe(p.pid) else p
        for p in described
    ]
    blank = blank_incident("orphans", observer.origin.job)
    incident = describe_orphans(blank, processes, len(doomed), orphans, everything)
    return replace(incident, leftovers=leftovers, notes=tuple(notes))


def _with_outcome(incident: Incident, decision: Decision, actions: Sequence[Action]) -> Incident:
    outcomes = {action.outcome for action in actions} - {"kept"}
    has_worked = not outcomes or "exited" in outcomes
    return replace(
        incident,
        revision=incident.revision + 1,
        status="ended" if has_worked else "reported",
        decision=decision_text(decision if has_worked else spare(Reason.NO_EFFECT), is_done=True),
        actions=(*incident.actions, *actions),
    )


def dispose(
    incident: Incident,
    decision: Decision,
    reporter: JobReporter,
    ender: Ender,
    *,
    roots: Collection[int] | None,
    grace: float,
    file_holders: Iterable[int] = (),
) -> Incident:
    """Reports the incident, carries out the decision, and returns the incident as last written.

    `roots` are as for `Ender.end`. The files that `file_holders` leave behind are listed.
    """
    incident = replace(
        incident, status="ending" if decision.end else "reported", decision=decision_text(decision)
    )
    reporter.announce(incident, reporter.record(incident))
    if not decision.end:
        return incident
    with contextlib.closing(HeldFiles()) as files:
        for pid in file_holders:
            files.add(pid)
        actions = ender.end(roots, grace)
        left_files = tuple(sorted({*incident.left_files, *files.remaining()}))
    incident = replace(_with_outcome(incident, decision, actions), left_files=left_files)
    reporter.record(incident)
    reporter.conclude(incident)
    return incident
