"""Looking at a thread must fail none of its system calls, from a process or from our own thread."""

import os
import subprocess
import sys

import psutil
import pytest

from hangwatch.linux import ptrace, sleeps, tracing
from hangwatch.observe.polling import trace_thread
from hangwatch.observe.samples import sample_threads
from hangwatch.observe.stacks import read_stack
from tests.observe.test_processes import sample
from tests.support import PATIENCE, wait_for

WAITS = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>
static int pair[2];
static char bytes[1 << 20];
static void check(int is_whole) { if (!is_whole) perror("disturbed"), exit(9); }
void polls(int ms) {
    for (int set = epoll_create1(0);; access("absent", 0))
        check(epoll_wait(set, &(struct epoll_event){0}, 1, ms) == 0);
}
void receives(int _) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){999}, sizeof(struct timeval));
    check(recv(pair[0], bytes, 1, 0) == 1);
}
void awaits_a_signal(int _) { check(sigtimedwait(&(sigset_t){0}, 0, &(struct timespec){999}) > 0); }
void writes(int _) { pipe(pair), check(write(pair[1], bytes, sizeof bytes) == sizeof bytes); }
void receives_all(int _) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair), write(pair[1], "x", 1);
    check(recv(pair[0], bytes, 2, MSG_WAITALL) == 2);
}
"""
CALLS = {
    "polls": "epoll_wait", "receives": "recvfrom", "awaits_a_signal": "rt_sigtimedwait",
    "writes": "write", "receives_all": "recvfrom",
}  # fmt: skip
on_x86_64 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="only there is it mended")


def build_waits(sandbox):
    source = sandbox.write("waits.c", WAITS)
    subprocess.run(
        ["cc", "-w", "-shared", "-fPIC", source, "-o", source.with_suffix(".so")], check=True
    )


def start(sandbox, function, millis=-1):
    build_waits(sandbox)
    source = f"import ctypes; ctypes.CDLL('./waits.so').{function}({millis})"
    job = sandbox.start(sys.executable, "-c", source)
    wait_for(lambda: call_of(job.pid).startswith(CALLS[function][:5]))
    return job


def call_of(pid):
    sleep = sleeps.read_sleep(f"/proc/{pid}")
    return sleep.call.name if sleep and sleep.call else ""


@pytest.fixture(params=[False, True], ids=["in a process", "in a thread"])
def anywhere(request, monkeypatch):
    monkeypatch.setattr(tracing, "_takes_an_ancestor", lambda _: request.param)
    monkeypatch.setattr("hangwatch.observe.polling.TRACE_SECONDS", 0.3)


@pytest.mark.parametrize("function", CALLS)
def test_no_look_wakes_a_thread_whose_call_a_stop_would_fail(sandbox, anywhere, function):
    job = start(sandbox, function)
    switches = psutil.Process(job.pid).num_ctx_switches()
    [thread] = read_stack(sample(job.pid), native=True, deadline=PATIENCE).threads
    [samples] = sample_threads([(job.pid, job.pid)], PATIENCE)
    trace_thread(job.pid, job.pid)
    for frames in (thread.frames, samples.stacks[0].frames):
        assert function in [frame.function for frame in frames]
    assert (psutil.Process(job.pid).num_ctx_switches(), job.poll()) == (switches, None)


@pytest.mark.parametrize("function", ["writes", "receives_all"])
def test_a_transfer_is_not_cut_short_even_after_the_stall_timeout(sandbox, anywhere, function):
    job = start(sandbox, function)
    switches = psutil.Process(job.pid).num_ctx_switches()
    trace_thread(job.pid, job.pid, manner="anywhere")
    assert (psutil.Process(job.pid).num_ctx_switches(), job.poll()) == (switches, None)


@on_x86_64
def test_a_call_that_a_stop_has_failed_is_begun_again(sandbox, anywhere):
    job = start(sandbox, "polls", 20)
    for _ in range(5):
        wait_for(lambda: job.poll() or trace_thread(job.pid, job.pid, manner="anywhere").probes)
    assert job.poll() is None, sandbox.output


@on_x86_64
def test_a_thread_that_keeps_entering_such_a_call_is_sampled_unharmed(sandbox, anywhere):
    job = start(sandbox, "polls", 1)
    for _ in range(10):
        list(sample_threads([(job.pid, job.pid)], PATIENCE))
    assert job.poll() is None, sandbox.output


def test_a_thread_is_freed_though_its_tracer_forgets_it(sandbox):
    job = start(sandbox, "polls", 20)

    def forgets(_, deadline, write):
        write(b"%d" % ptrace.Tracee(job.pid, "anywhere", deadline).stop())

    assert tracing.in_a_thread(forgets, [], PATIENCE) == b"1"
    assert not sample(job.pid).traced


def test_no_child_is_waited_for_while_a_thread_of_ours_traces():
    tracers = tracing.OwnTracers()
    with tracers.tracing():
        assert not tracers.unless_tracing(lambda: True)
    assert tracers.unless_tracing(lambda: True)
