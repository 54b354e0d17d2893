"""Real threads and tasks, in every Python: the verdict opens with the line to fix."""

import dataclasses
import sys

import pytest

from hangwatch.explain import describe
from hangwatch.explain.leads.sites import brief_error
from hangwatch.judge.job.view import JobView
from hangwatch.judge.policy import decide
from hangwatch.judge.waits.unit_graph import UnitGraph
from hangwatch.masking.secrets import Secrets
from tests.cpython.subjects import PYTHONS, installed
from tests.judge.live import live_verdict, live_verdicts
from tests.judge.replay import BLANK, as_json, replace, verdict_of
from tests.judge.strand_cases import BY_VERSION, TASKS, THREADS

ASYNCIO = "import asyncio; run, new_loop = asyncio.run, asyncio.new_event_loop; "
UVLOOP = "import uvloop; run, new_loop = uvloop.run, uvloop.new_event_loop; "


def faults(case, incident):
    opening = f"{incident['headline']} {incident['advice']}"
    lines = [each["frame"]["line"] for each in incident["key_lines"]]
    checks = {
        "cause": incident["cause"] == case.cause,
        "line": bool(lines) and lines[0] in case.lines("# here"),
        "words": all(word in opening for word in case.words),
        "key lines": case.lines("# shown") <= set(lines),
    }
    wrong = [name for name, is_right in checks.items() if not is_right]
    return wrong and [*wrong, incident["cause"], lines, incident["summary"], incident["advice"]]


def check(folder, python, cases, prelude):
    minor = installed().get(python, sys.version_info[1])
    sources = {name: prelude + each.source for name, each in cases.items() if each.since <= minor}
    found = live_verdicts(folder, python, sources)
    wrong = {name: faults(cases[name], as_json(verdict)) for name, verdict in found.items()}
    assert not any(wrong.values()), "\n".join(f"{n}: {f}" for n, f in wrong.items() if f)


@pytest.mark.parametrize("cases", [THREADS, TASKS], ids=["threads", "tasks"])
def test_each_way_to_be_stuck_gets_its_own_line_and_fix(tmp_path, cases):
    check(tmp_path.resolve(), sys.executable, cases, ASYNCIO)


@pytest.mark.parametrize("python", PYTHONS)
def test_every_version_is_read_alike(tmp_path, python):
    cases = THREADS | TASKS
    check(tmp_path.resolve(), python, {name: cases[name] for name in BY_VERSION}, ASYNCIO)


def test_uvloop_is_read_as_asyncio_is(tmp_path):
    check(tmp_path.resolve(), sys.executable, TASKS, UVLOOP)


AWAITS_A_CHILD = """
import asyncio, pathlib
async def main():
    child = await asyncio.create_subprocess_exec("sleep", "infinity")
    pathlib.Path("ready").write_text("yes")
    {}
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("wait", "is_ended"),
    [
        ("await child.wait()", True),
        ("await asyncio.wait_for(child.wait(), 900)", False),
        ("asyncio.get_running_loop().call_later(900, child.kill); await child.wait()", False),
    ],
)
def test_a_loop_is_spared_for_its_timer_whatever_its_task_awaits(sandbox, wait, is_ended):
    verdict = live_verdict(sandbox, AWAITS_A_CHILD.format(wait))
    assert [node.process.sample.name for node in verdict.graph.end_nodes] == ["sleep"]
    assert decide(verdict, "auto").end == is_ended


SHARES_A_MUTEX = """
import ctypes, mmap, os, pathlib, signal
libc, shared = ctypes.CDLL(None), mmap.mmap(-1, 4096)
mutex, kind = (ctypes.c_char * 64).from_buffer(shared), ctypes.create_string_buffer(8)
libc.pthread_mutexattr_setpshared(kind, 1)
libc.pthread_mutex_init(mutex, kind)
libc.pthread_mutex_lock(mutex)
if os.fork():
    os.wait()
pathlib.Path("ready").write_text("yes")
libc.pthread_mutex_lock(mutex)
"""


def test_a_mutex_that_another_process_holds_is_not_called_abandoned(sandbox):
    verdict = live_verdict(sandbox, SHARES_A_MUTEX)
    assert [node.fault for node in verdict.graph.end_nodes] == [None]


@pytest.mark.parametrize("padding", range(0, 70, 7))
def test_an_error_is_not_cut_inside_a_secret(padding):
    error = f"OSError: {'x ' * padding}postgresql://ci:wJalrXUtnFEMI/K7MDENG/bPxRfiCY@db/jobs"
    assert "wJal" not in Secrets().mask(brief_error(error))


def test_a_failure_to_find_the_line_costs_only_the_headline(monkeypatch):
    monkeypatch.setattr(describe, "lead_of", lambda _: 1 / 0)
    incident = describe.describe_stall(verdict_of("hung/thread_deadlock"), BLANK)
    assert (incident.cause, len(incident.culprits)) == ("deadlock", 1)
    assert any("ZeroDivisionError" in note for note in incident.notes)


def test_a_thread_that_is_caught_awake_still_waits_for_the_gil(sandbox):
    case = THREADS["gil_and_mutex"]
    verdict = live_verdict(sandbox, f"open('ready', 'w', 1).write('yes\\n'); {case.source}")
    (node,) = verdict.graph.end_nodes
    (waiter,) = (
        thread for thread in node.process.threads.values() if thread is not node.process.main
    )
    waiter.sample, waiter.rested_in = replace(waiter.sample, state="R", blocked=None), None
    graph = UnitGraph(JobView(verdict.graph.view.history), verdict.graph.unit)
    assert not faults(case, as_json(dataclasses.replace(verdict, graph=graph)))
