"""`beat` and `section` in real processes, seen through the channel."""

import os
import shutil
import sys
from datetime import timedelta

import pytest

import hangwatch
from hangwatch.injob.sections import timeout_seconds
from hangwatch.observe.inside_model import Heartbeat, Section
from tests.injob.jobs import channel_descriptors, finish, paused, resume


def test_import_is_light_and_opens_nothing(jobs):
    job = jobs.start(
        sys.executable,
        "-S",
        "-c",
        "import os, sys; before = set(sys.modules); import hangwatch\n"
        "print(*set(sys.modules) - before, flush=True); input()\n"
        "print(hangwatch.torch.enable.__name__, 'torch' in sys.modules)",
        env={"PYTHONPATH": os.path.dirname(hangwatch.__path__[0])},
    )
    loaded = {name.partition(".")[0] for name in job.stdout.readline().split()}
    assert {"hangwatch"} <= loaded <= {"hangwatch", "__future__", "binascii", "itertools"}
    assert channel_descriptors(job.pid) == []
    resume(job)
    assert finish(job) == "enable False\n"


def test_a_watcher_that_starts_later_sees_the_beats(jobs):
    job = jobs.python("for _ in range(1000): hangwatch.beat()\npause(); hangwatch.beat(); pause()")
    channel = jobs.channel(paused(job))
    assert channel.read() == Heartbeat(beats=1000)
    resume(job)
    paused(job)
    assert channel.read().beats == 1001
    resume(job)
    finish(job)
    assert channel.read() is None


def test_a_forked_child_has_its_own_channel_and_no_sections(jobs):
    job = jobs.python(
        "hangwatch.beat()\n"
        "with hangwatch.section('parent', 5):\n"
        "    if os.fork(): os.wait(); sys.exit()\n"
        "    pause(); hangwatch.beat(); hangwatch.beat()\n"
        "pause()"
    )
    assert channel_descriptors(paused(job)) == []
    resume(job)
    assert jobs.channel(paused(job)).read() == Heartbeat(beats=2)
    parent = jobs.channel(job.pid).read()
    assert (parent.beats, parent.sections) == (1, (Section(1, "parent", 5),))


def test_exec_ends_the_channel(jobs):
    job = jobs.python(
        "hangwatch.beat(); pause(); os.execv('/bin/sh', ['sh', '-c', 'echo $$; cat'])"
    )
    channel = jobs.channel(paused(job))
    resume(job)
    assert channel_descriptors(paused(job)) == []
    assert channel.read() is None


def test_sections_nest_across_threads_and_decorate(jobs):
    job = jobs.python(
        "import asyncio, threading\n"
        "@hangwatch.section('coroutine')\n"
        "async def wait(): pause()\n"
        "@hangwatch.section('generator', '2m')\n"
        "def steps(): yield asyncio.run(wait())\n"
        "@hangwatch.section('function\\0\\udc80', timeout=1.5)\n"
        "def work(): return list(steps())\n"
        "with hangwatch.section('outer', timeout=900):\n"
        "    thread = threading.Thread(target=work); thread.start(); thread.join()\n"
        "    try:\n"
        "        with hangwatch.section('fails'): 1 / 0\n"
        "    except ZeroDivisionError: pause()"
    )
    channel = jobs.channel(paused(job))
    assert channel.read().sections == (
        Section(1, "outer", 900),
        Section(2, "function\\0\\udc80", 1.5),
        Section(3, "generator", 120),
        Section(4, "coroutine", None),
    )
    resume(job)
    paused(job)
    assert channel.read() == Heartbeat(sections=(Section(1, "outer", 900),), sections_entered=5)


def test_threads_and_signal_handlers_leave_no_section_behind(jobs):
    job = jobs.python(
        "import signal, threading\n"
        "sys.setswitchinterval(1e-5); shared = hangwatch.section('shared', 1)\n"
        "def step(*_):\n"
        "    with shared: hangwatch.beat()\n"
        "def work():\n"
        "    for _ in range(1000): step()\n"
        "signal.signal(signal.SIGALRM, step); signal.setitimer(signal.ITIMER_REAL, 1e-4, 2e-3)\n"
        "threads = [threading.Thread(target=work) for _ in range(4)]\n"
        "[t.start() for t in threads]; work(); [t.join() for t in threads]\n"
        "signal.signal(signal.SIGALRM, signal.SIG_IGN); step(); pause()"
    )
    heartbeat = jobs.channel(paused(job)).read()
    assert heartbeat.sections == ()
    assert heartbeat.sections_entered == heartbeat.beats > 5000


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), "soon", True])
def test_bad_timeouts_are_refused(timeout):
    with pytest.raises(ValueError, match=r"duration|longer than 0"):
        hangwatch.section("name", timeout)


def test_timedelta_is_a_timeout():
    assert timeout_seconds(timedelta(minutes=2)) == 120


@pytest.mark.parametrize(
    "trouble",
    ["del os.memfd_create", "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))"],
)
def test_nothing_raises_without_a_channel(jobs, trouble):
    job = jobs.python(
        f"{trouble}\nwith hangwatch.section('s', 1): [hangwatch.beat() for _ in range(600)]"
    )
    assert (finish(job), job.returncode) == ("", 0)


def test_a_job_that_closes_all_descriptors_keeps_its_files_and_is_heard_again(jobs):
    job = jobs.python(
        "hangwatch.beat(); os.closerange(3, 100)\n"
        "files = [os.open('data', os.O_WRONLY | os.O_CREAT | os.O_APPEND) for _ in range(5)]\n"
        "if not os.fork(): [os.write(fd, b'c') for fd in files]; os._exit(0)\n"
        "os.wait(); [hangwatch.beat() for _ in range(299)]; [os.write(fd, b'p') for fd in files]\n"
        "pause()"
    )
    assert jobs.channel(paused(job)).read().beats == 300
    assert (jobs.folder / "data").read_text() == "cccccppppp"


@pytest.mark.parametrize("meanwhile", ["os.dup(0)", "os.close(spare)"])
def test_the_channel_opens_while_another_thread_takes_or_frees_a_descriptor(jobs, meanwhile):
    job = jobs.python(
        "import mmap; spare, real = os.dup(0), mmap.mmap\n"
        f"mmap.mmap = lambda *arguments: ({meanwhile}, real(*arguments))[1]\n"
        "hangwatch.beat(); pause()"
    )
    assert jobs.channel(paused(job)).read().beats == 1


def test_the_channel_never_stands_in_for_a_closed_standard_stream(jobs):
    job = jobs.python(
        "os.dup2(0, 9); os.close(0); os.close(2); hangwatch.beat()\n"
        "print(os.getpid(), flush=True); os.read(9, 1)"
    )
    (fd,) = channel_descriptors(paused(job))
    assert fd > 2


def trace_permissions(jobs, code, **options):
    command = ("strace", "-f", "-qq", "-o", "trace", "-e", "trace=prctl", sys.executable, "-c")
    return jobs.start(*command, f"import hangwatch, os\n{code}", **options)


def permitted(jobs, job):
    finish(job)
    lines = (jobs.folder / "trace").read_text().splitlines()
    return [line.split("PR_SET_PTRACER, ")[1].split(")")[0] for line in lines if "PTRACER" in line]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
class TestTracingPermission:
    FORK = "os.wait() if os.fork() else os._exit(0)"

    def test_given_on_import_and_again_after_fork(self, jobs):
        job = trace_permissions(jobs, self.FORK, watched=True)
        assert permitted(jobs, job) == [str(os.getpid())] * 2

    @pytest.mark.parametrize("watcher", ["", "-1", str(2**64 - 1), "0", "me"])
    def test_never_given_to_anybody_else(self, jobs, watcher):
        job = trace_permissions(jobs, self.FORK, env={"HANGWATCH_WATCHER": watcher})
        assert permitted(jobs, job) == []

    def test_given_at_the_first_beat_after_a_greeting(self, jobs):
        code = "hangwatch.beat(); print(os.getpid(), flush=True); input(); hangwatch.beat()"
        job = trace_permissions(jobs, code)
        jobs.channel(paused(job)).greet(os.getpid(), None)
        resume(job)
        assert permitted(jobs, job) == [str(os.getpid())]
