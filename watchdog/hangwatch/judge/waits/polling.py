"""What a polling loop waits for, from the system calls that it was seen to make."""

import re
from dataclasses import replace

from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.libraries.rules import Kind, Trait
from hangwatch.observe.model import Probe

_LOCK_NAME = re.compile(r"(?i)(?<![bc])lock(?!ed)|\.lck$|\.pid$")
_NOT_POLLED = re.compile(r"^/(?:etc|proc|sys|lib|usr/share)/|/lib/python|\.pyc?$")


def polled_probes(thread: ThreadHistory) -> list[Probe]:
    probes = thread.traces[-1].probes if thread.traces else ()
    return [probe for probe in probes if not _NOT_POLLED.search(probe.target)]


def _lock_file(process: ProcessHistory, probes: list[Probe], loop: Wait) -> str | None:
    taken = {probe.target for probe in probes if probe.kind == "lock"}
    found = filter(None, (process.resources.get(probe.target) for probe in probes))
    existing = [file.name for file in found if file.age is not None and file.name not in taken]
    named = [path for path in existing if _LOCK_NAME.search(path.rpartition("/")[2])]
    # Whatever its name, it is a lock if making it is all that fails. `makedirs` goes on to look.
    seen = {probe.target for probe in probes if probe.succeeded}
    failed = [probe for probe in probes if probe.target not in seen]
    if failed and all(probe.is_taken for probe in failed):
        named += [probe.target for probe in failed if probe.target in existing]
    return next(iter(named or (existing if Trait.POLLS_A_LOCK_FILE in loop.traits else ())), None)


def polled_wait(process: ProcessHistory, thread: ThreadHistory, loop: Wait) -> Wait:
    """What a loop waits for, going by its trace."""
    if not (probes := polled_probes(thread)):
        return loop
    if path := next((p.target for p in probes if p.kind == "lock" and not p.succeeded), None):
        return replace(loop, kind=Kind.FILE_LOCK, form=Form.POLLS_LOCK, subject=path, path=path)
    if path := _lock_file(process, probes, loop):
        return replace(
            loop, kind=Kind.LOCK_FILE, form=Form.POLLS_LOCK_FILE, subject=path, path=path
        )
    probe = min(probes, key=lambda p: (p.kind == "child", p.kind != "address", p.is_taken))
    if probe.kind == "child":
        child = int(probe.target) if len(probes) == 1 and int(probe.target) > 0 else None
        return replace(loop, kind=Kind.CHILD, form=Form.POLLS_CHILD, child=child)
    failure = Form.POLLS_UNANSWERED if probe.kind == "address" else Form.POLLS_ABSENT
    form = Form.POLLS_PRESENT if probe.succeeded or probe.is_taken else failure
    loop = replace(loop, kind=Kind.POLL, form=form, subject=probe.target)
    if probe.kind == "address":
        return replace(loop, reads=(probe.target,))
    return replace(loop, path=probe.target)
