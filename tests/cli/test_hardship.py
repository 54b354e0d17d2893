"""Jobs and machines at their worst."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from hangwatch.explain import describe
from hangwatch.incident import sealing
from tests.support import HANGWATCH, wait_for

RUN = (HANGWATCH, "run", "--stall-timeout", "2", "--kill-grace", "1", "--")


def caught(sandbox, source, *before):
    result = sandbox.run(*before, *RUN, sys.executable, sandbox.write("job.py", source))
    assert result.returncode == 124, result.stderr
    assert "warning" not in result.stderr
    assert sandbox.processes() == []
    [incident] = sandbox.incidents()
    return incident


MANY_THREADS = """
    import threading
    threading.stack_size(1 << 18)
    never = threading.Event()
    for _ in range({}):
        threading.Thread(target=never.wait, daemon=True).start()
    never.wait()
"""


def test_hundreds_of_threads_make_a_bounded_incident(sandbox):
    incident = caught(sandbox, MANY_THREADS.format(300))
    threads = incident["processes"][0]["threads"]
    assert (len(threads), threads[0]["name"]) == (describe.MAX_THREADS, "MainThread")
    assert any(note.startswith("cut:") for note in incident["notes"])


def test_more_threads_than_py_spy_reads(sandbox):
    incident = caught(sandbox, MANY_THREADS.format(5000))
    assert incident["culprits"][0]["frame"]["source"] == "never.wait()"
    assert any(note.startswith("cut:") for note in incident["notes"])


def test_the_culprit_is_found_at_the_bottom_of_a_deep_tree(sandbox):
    sandbox.write("down", "if [ $1 = 0 ]; then exec sleep 99999; fi; sh down $(($1 - 1)); exit")
    incident = caught(sandbox, "import os\nos.execlp('sh', 'sh', 'down', '300')")
    [culprit] = [p for p in incident["processes"] if p["pid"] == incident["culprits"][0]["pid"]]
    assert culprit["command"] == "sleep 99999"
    assert len(incident["processes"]) == describe.MAX_PROCESSES
    assert len(incident["actions"]) > 250


def test_a_storm_of_forks_is_work_and_the_hang_after_it_is_found(sandbox):
    incident = caught(
        sandbox,
        """
        import os, threading
        for _ in range(4000):
            os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
        threading.Event().wait()
    """,
    )
    assert incident["culprits"][0]["frame"]["line"] == 5


def test_odd_names_and_a_huge_command_line(sandbox):
    incident = caught(
        sandbox,
        r"""
        import os, sys, threading
        if len(sys.argv) == 1:
            words = [b"\xff\x1b[2J\n) (", *[b"token=" * 20000] * 10]
            os.execv(sys.executable, [sys.executable, __file__, *words])
        open("/proc/self/comm", "wb").write(b"\xfe)\n(")
        threading.current_thread().name = "\udcff\n"
        threading.Event().wait()
    """,
    )
    assert len(incident["processes"][0]["command"]) <= sealing.MAX_COMMAND
    assert "\ufffd" in incident["processes"][0]["command"]


def test_a_command_that_is_not_utf8(sandbox):
    assert sandbox.run(*RUN, "sh", "-c", "sleep 99999; :", os.fsdecode(b"\xff")).returncode == 124
    assert sandbox.incidents()[0]["job"]["command"].endswith("\ufffd")


def test_more_processes_than_descriptors(sandbox):
    limit = "--nofile=64:64"
    incident = caught(
        sandbox,
        """
        import os, signal
        for _ in range(80):
            if os.fork() == 0:
                signal.pause()
        os.wait()
    """,
        "prlimit",
        limit,
    )
    assert len(incident["actions"]) == 81


needs_mounts = pytest.mark.skipif(
    os.getuid() != 0 or not shutil.which("unshare") or os.system("unshare -m true 2>/dev/null"),
    reason="this takes a mount namespace",
)


@needs_mounts
def test_on_a_full_disk_the_incident_goes_to_standard_error(sandbox):
    sandbox.incident_dir.mkdir()
    fill = 'mount -t tmpfs -o size=4k x $0 && head -c 4096 /dev/zero >$0/full && exec "$@"'
    result = sandbox.run(
        "unshare", "-m", "sh", "-c", fill, sandbox.incident_dir, *RUN, "sleep", "99999"
    )
    assert result.returncode == 124
    assert "No space left on device" in result.stderr
    assert json.JSONDecoder().raw_decode(result.stderr[result.stderr.index("{") :])[0]["culprits"]


@needs_mounts
def test_a_read_only_disk_is_refused_at_the_start(sandbox):
    sandbox.incident_dir.mkdir()
    mount = 'mount -t tmpfs -o ro x $0 && exec "$@"'
    result = sandbox.run("unshare", "-m", "sh", "-c", mount, sandbox.incident_dir, *RUN, "true")
    assert (result.returncode, "not writable" in result.stderr) == (125, True)


@needs_mounts
def test_under_another_namespaces_proc_nothing_is_watched(sandbox):
    unshare = ("unshare", "--pid", "--fork")
    attached = sandbox.run(*unshare, HANGWATCH, "attach", "2")
    assert (attached.returncode, "/proc does not show" in attached.stderr) == (125, True)
    job = sandbox.start(*unshare, *RUN, "sh", "-c", "read line; exit 3")
    wait_for(lambda: "goes on unwatched" in sandbox.output)
    job.stdin.close()
    assert job.wait() == 3
    assert "/proc does not show" in sandbox.output


@needs_mounts
def test_hidepid(sandbox):
    os.chown(sandbox.folder, 65534, 65534)
    hide = ("unshare", "-m", "sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && exec "$@"', "-")
    user = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    incident = caught(sandbox, "import threading\nthreading.Event().wait()", *hide, *user, *reading)
    assert incident["culprits"][0]["frame"]["line"] == 2


@needs_mounts
def test_without_the_right_to_trace_proc_alone_finds_the_stall(sandbox):
    """A process that is not dumpable is closed even to root without CAP_SYS_PTRACE."""
    incident = caught(
        sandbox,
        """
        import ctypes, threading
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
        threading.Event().wait()
    """,
        "setpriv",
        "--bounding-set=-sys_ptrace",
    )
    assert "permission denied" in incident["processes"][0]["unreadable"]


def test_killing_the_watcher_while_it_pauses_a_job_frees_the_job(sandbox):
    job = sandbox.start(
        sys.executable,
        sandbox.write(
            "job.py",
            """
        import os, time
        while not os.path.exists("stop"):
            time.sleep(0.9)
    """,
        ),
    )
    attach = sandbox.start(HANGWATCH, "attach", job.pid, "--stall-timeout", "2")
    status = f"/proc/{job.pid}/status"
    wait_for(lambda: "TracerPid:\t0\n" not in Path(status).read_text() or sandbox.incidents())
    attach.kill()
    sandbox.write("stop", "")
    assert job.wait() == 0


@pytest.mark.parametrize("flag", ["--on-stall=kill", "--once"])
def test_attach_outlasts_a_fault_of_its_own(sandbox, flag):
    broken = sandbox.write(
        "broken.py",
        """
        from hangwatch.cli.main import main
        from hangwatch.observe.observer import Observer
        snapshot = Observer.snapshot
        def fail_once(*_, **__):
            Observer.snapshot = snapshot
            raise ProcessLookupError
        Observer.snapshot = fail_once
        main()
    """,
    )
    job = sandbox.start("sleep", "1000")
    result = sandbox.run(sys.executable, broken, "attach", job.pid, "--stall-timeout=1", flag)
    assert (result.returncode, result.stderr.count("will be tried again")) == (124, 1)
