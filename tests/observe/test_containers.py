"""Jobs in containers, seen from outside; and traffic under gVisor, which has no counts either."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hangwatch.linux import procfs
from hangwatch.linux.table import ProcessTable
from hangwatch.observe.lineage import Lineage
from hangwatch.observe.origin import read_origin
from hangwatch.observe.stacks import read_stack
from hangwatch.observe.strays import find_strays
from hangwatch.observe.survey import Survey
from tests.containers import PYTHON, container, needs_containers
from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.processes import blocked_in, sample
from tests.support import wait_for

TRAFFIC = Path(__file__).parent / "programs/traffic.py"
# It prints each client's bytes, in units of what is sent, after the first has been sent some.
COUNT = """
    import ctypes, json, struct, subprocess, sys, psutil
    from hangwatch.linux import procfs, sockets
    from hangwatch.linux.traffic import Traffic

    server = subprocess.Popen(sys.argv[1:], stdin=-1, stdout=-1, bufsize=0)
    numbers = map(int, server.stdout.readline().split())
    # Keep only the unit's capabilities.
    kept = 1 << 2 | 1 << 5 | 1 << 19
    ctypes.CDLL(None).capset(struct.pack("Ii", 0x20080522, 0), struct.pack("II16x", kept, kept))
    pids = {procfs.inner_pid(p.pid): p.pid for p in psutil.Process().children(recursive=True)}
    clients = {pid: Traffic(pid) for pid in map(pids.get, numbers)}

    def count(is_behind):
        for pid, traffic in clients.items():
            traffic.count(procfs.descriptors(pid), sockets.tcp_counters, is_behind=is_behind)

    count(is_behind=True)
    server.stdin.write(b"0\\n")
    server.stdout.readline()
    count(is_behind=False)
    print(json.dumps([round(traffic.size / 100_000, 1) for traffic in clients.values()]))
    for process in psutil.Process().children(recursive=True)[::-1]:
        process.kill()
"""


def start_container(sandbox, script, **options):
    """Its first process, once the script has printed a line."""
    sandbox.folder.chmod(0o755)
    outer = sandbox.start(*container(**options), "sh", "-c", script, stdout=subprocess.PIPE)
    assert outer.stdout.readline(), sandbox.output
    return psutil.Process(outer.pid).children()[0]


@needs_containers
def test_a_download_counts_for_its_process_and_for_no_neighbour(sandbox):
    shutil.copy(TRAFFIC, sandbox.folder)
    count = sandbox.write("count.py", COUNT)
    result = sandbox.run(sys.executable, count, *container(), PYTHON, TRAFFIC.name)
    assert json.loads(result.stdout) == [1, 0, 0], result.stderr


@needs_gvisor
def test_without_counts_a_download_counts_for_all_who_could_be_making_it(sandbox):
    count = sandbox.write("count.py", COUNT)
    result = run_in_gvisor(sandbox, sys.executable, count, sys.executable, TRAFFIC)
    assert json.loads(result.stdout) == [1, 1, 0], result.stderr


@needs_containers
def test_a_peer_in_another_container_is_not_remote(sandbox):
    source = """
        import socket, sys, time
        def connect():
            if sys.argv[1:]:
                return socket.create_server(("", 80)).accept()[0]
            while (end := socket.socket()).connect_ex(("192.0.2.1", 80)):
                time.sleep(0.02)
            return end
        connect().recv(1)
    """
    sandbox.write("end.py", source)
    scripts = (f"echo; exec {PYTHON} end.py {role}" for role in ("server", ""))
    server, client = (start_container(sandbox, script).pid for script in scripts)
    cable = f"ip link add name wire type veth peer name wire netns {client}"
    for number, (pid, first) in enumerate(((server, cable), (client, "true")), 1):
        script = f"{first}; ip address add 192.0.2.{number}/24 dev wire; ip link set wire up"
        subprocess.run(["nsenter", f"--target={pid}", "--net", "sh", "-ec", script], check=True)
    blocked_in(server, "read")
    (name,) = blocked_in(client, "read").reads
    found = Survey(ProcessTable().refresh()).resource(client, name)
    assert (found.writers, found.remote) == ((server,), False)


@needs_containers
@pytest.mark.parametrize("first_uid", [None, 100_000])
def test_frames_come_from_the_containers_files_and_not_the_hosts(sandbox, first_uid):
    for name in ("hosts", "guests"):
        source = f"int pause(); static void {name}() {{ pause(); }} void f() {{ {name}(); }}"
        compile_it = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", sandbox.folder / f"{name}.so"]
        subprocess.run(compile_it, input=source.encode(), check=True)
    (sandbox.folder / "hosts.so").rename(library := sandbox.folder / "library.so")
    program = sandbox.write("job.py", "the host's line\n" * 3)
    sandbox.write("guest.py", f"import ctypes\nprint(flush=True)\nctypes.CDLL('{library}').f()")
    copy = f"mkdir -p {sandbox.folder}; cp guests.so {library}; cp guest.py {program}"
    job = start_container(sandbox, f"{copy}; exec {PYTHON} {program}", first_uid=first_uid)
    blocked_in(job.pid, "pause")
    frames = read_stack(sample(job.pid), native=True, deadline=60).threads[0].frames
    assert [f.function for f in frames if f.file == str(library)] == ["guests", "f"]
    assert frames[-1].source == f"ctypes.CDLL('{library}').f()"


@needs_containers
@pytest.mark.parametrize("is_entered", [False, True], ids=["started by init", "docker exec"])
def test_a_detached_helper_is_found_and_inits_other_children_are_not(sandbox, is_entered):
    job = "sh -c 'setsid --fork sleep 111; exec sleep 222'"
    script = f"{'' if is_entered else job + ' &'} echo; read line; sleep 333; exit"
    outer = sandbox.start(*container(), "sh", "-c", script, stdout=subprocess.PIPE)
    assert outer.stdout.readline()
    if is_entered:
        (init,) = psutil.Process(outer.pid).children()
        sandbox.start("nsenter", f"--target={init.pid}", "--all", "--wd", "sh", "-c", f"exec {job}")

    def sleeper(seconds):
        def find():
            pids = (process.pid for process in sandbox.processes())
            return [pid for pid in pids if procfs.argv(pid) == ("sleep", seconds)]

        return wait_for(find, f"sleep {seconds}")[0]

    helper, root = sleeper("111"), sleeper("222")
    outer.stdin.close()
    sleeper("333")
    lineage = Lineage(procfs.stat(root), ProcessTable())
    assert list(find_strays(lineage, read_origin(root))) == [helper]
