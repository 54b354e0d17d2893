"""What is left when a job's command has ended: orphans are ended, and the rest listed."""

import time
from collections.abc import Sequence

import msgspec

from hangwatch.act.ender import Ender
from hangwatch.config.settings import Settings
from hangwatch.explain.describe import describe_processes
from hangwatch.incident.model import Action, Incident, Process
from hangwatch.judge.job.view import JobView
from hangwatch.judge.judge import Judge
from hangwatch.judge.records import ProcessHistory
from hangwatch.observe.holdings import listening_ports
from hangwatch.observe.model import Request
from hangwatch.observe.observer import Observer
from hangwatch.orphans.leftovers import orphan_reasons
from hangwatch.text import shorten
from hangwatch.watch import context
from hangwatch.watch.job_reporter import JobReporter

# Workers and trackers notice their owner's exit, and go by themselves a moment later.
SETTLING_SECONDS = 1.0
TRACKER_SECONDS = 3.0
_LEAST_SETTLING_SECONDS = 0.15
_HURRIED_GRACE = 1.0


def _settle(observer: Observer, judge: Judge, hurried: bool) -> list[ProcessHistory]:
    started = time.monotonic()
    while True:
        judge.learn(observer.snapshot())
        left = [process for process in judge.history.live() if not process.sample.outside]
        if all(p.is_infrastructure for p in left):
            limit = SETTLING_SECONDS if hurried else TRACKER_SECONDS
        elif hurried or not orphan_reasons(JobView(judge.history)):
            limit = _LEAST_SETTLING_SECONDS
        else:
            limit = SETTLING_SECONDS
        if not left or time.monotonic() - started >= limit:
            return left
        time.sleep(0.03)


def _summary(orphans: Sequence[Process], count: int) -> str:
    tests = sorted({orphan.test for orphan in orphans if orphan.test})
    source = f", left by {', '.join(tests[:3])}{' and others' * (len(tests) > 3)}" if tests else ""
    memory = sum(orphan.memory_bytes or 0 for orphan in orphans) >> 20
    on_gpus = sum(gpu.memory_bytes or 0 for orphan in orphans for gpu in orphan.gpus) >> 20
    ports = sorted({port for orphan in orphans for port in orphan.ports})
    held = [f"{memory} MiB of memory", *[f"{on_gpus} MiB on GPUs"] * bool(on_gpus)]
    if ports:
        held.append(f"port{'s' * (len(ports) > 1)} {shorten(', '.join(map(str, ports)), 60)}")
    return f"{count} process{'es' * (count > 1)} outlived the job{source}; held: {', '.join(held)}"


def orphans_incident(
    observer: Observer,
    orphans: tuple[Process, ...],
    count: int,
    leftovers: tuple[Process, ...],
    notes: Sequence[str],
) -> Incident:
    """`count` includes the orphans that were too many to describe."""
    tests = {orphan.test for orphan in orphans} - {None}
    orphans = tuple(
        msgspec.structs.replace(orphan, ports=listening_ports(orphan.pid))
        if observer.may_describe(orphan.pid)
        else orphan
        for orphan in orphans
    )
    return msgspec.structs.replace(
        context.blank_incident("orphans", observer.origin.job),
        summary=_summary(orphans, count),
        test=tests.pop() if len(tests) == 1 else None,
        processes=orphans,
        leftovers=leftovers,
        notes=tuple(notes),
    )


def with_outcome(incident: Incident, actions: Sequence[Action]) -> Incident:
    """The next revision of an incident whose orphans were being ended."""
    outcomes = {action.outcome for action in actions} - {"kept"}
    has_worked = not outcomes or "exited" in outcomes
    return msgspec.structs.replace(
        incident,
        revision=incident.revision + 1,
        status="ended" if has_worked else "reported",
        decision=context.as_done(incident.decision)
        if has_worked
        else "not ended: no signal had any effect",
        actions=(*incident.actions, *actions),
    )


def sweep(
    observer: Observer,
    judge: Judge,
    settings: Settings,
    reporter: JobReporter,
    *,
    everything: str | None,
    hurried: bool = False,
) -> list[Action]:
    """`everything` is the reason, if there is one, to end all that is left and not only orphans."""
    if not (left := _settle(observer, judge, hurried)):
        return []
    stale = tuple(p.pid for p in left if p.sample.python and p.has_moved)[:256]
    judge.learn(observer.look(Request(stacks=stale), deadline=_HURRIED_GRACE if hurried else None))
    view = JobView(judge.history)
    ender = Ender(observer.lineage, settings.keep, observer.refresh)
    reasons = dict.fromkeys((p.pid for p in left), everything) if everything else {}
    reasons = reasons | orphan_reasons(view)
    kept = ender.kept()
    doomed = [p for p in left if p.pid in reasons and p.pid not in kept]
    others = describe_processes(view, [p for p in left if p not in doomed])[0]
    if all(p.is_infrastructure for p in doomed) and any(
        p.sample.python for p in left if p not in doomed
    ):
        doomed = []  # A server that stays may still be using them.
    if not doomed:
        reporter.list_leftovers(others)
        return []

    described, notes = describe_processes(view, doomed)
    orphans = tuple(msgspec.structs.replace(p, orphan_reason=reasons[p.pid]) for p in described)
    will_end = bool(everything) or settings.on_orphan == "kill"
    incident = msgspec.structs.replace(
        orphans_incident(observer, orphans, len(doomed), others, notes),
        status="ending" if will_end else "reported",
        decision=f"ending: {everything or '--on-orphan is kill'}"
        if will_end
        else "not ended: --on-orphan is report",
    )
    reporter.announce(incident, reporter.record(incident))
    if not will_end:
        return []
    roots = None if everything else [process.pid for process in doomed]
    grace = min(settings.kill_grace, _HURRIED_GRACE) if hurried else settings.kill_grace
    actions = ender.end(roots, grace)
    incident = with_outcome(incident, actions)
    reporter.record(incident)
    reporter.conclude(incident)
    return actions
