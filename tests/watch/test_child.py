"""Reaping, in an interpreter of its own, since that changes a whole process's signals."""

import sys

REAPS_IN_BULK = """
    import os, subprocess, time
    import hangwatch.watch.run.child
    from hangwatch.linux import procfs
    from hangwatch.watch.run.child import Child, block_signals
    from hangwatch.watch.run.inheritance import Inheritance

    def await_exits(pids):
        while any((stat := procfs.stat(pid)) and stat.state != "Z" for pid in pids):
            time.sleep(0.01)
        return pids

    def exited_children(count):
        return await_exits([os.posix_spawn("/bin/true", ["true"], {}) for _ in range(count)])

    hangwatch.watch.run.child._REAPED_AT_ONCE = 2
    inheritance = Inheritance()
    block_signals()
    job = ["sh", "-c", "until [ -e go ]; do sleep 0.02; done; exit 7"]
    child = Child(job, os.environb, inheritance)
    with child.reaping_in_bulk() as reap:
        reap()
        earlier = exited_children(20)
        open("go", "w").close()
        await_exits([child.pid])
        while child.code is None:
            reap()
        later = exited_children(20)
        left = [pid for pid in earlier + later if (s := procfs.stat(pid)) and s.ppid == os.getpid()]
    child.close()
    print(child.code, left, subprocess.call(["false"]))
"""


def test_bulk_reaping_keeps_the_jobs_code_and_leaves_no_zombie(sandbox):
    result = sandbox.run(sys.executable, sandbox.write("reaps.py", REAPS_IN_BULK))
    assert result.stdout == "7 [] 1\n", result.stderr
