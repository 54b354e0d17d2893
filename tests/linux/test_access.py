"""Permission to read a process, and the remedy for each place that withholds it."""

import os
import platform
import re
import shutil
import sys

import pytest

from hangwatch.linux.access import yama_obstacle
from hangwatch.linux.place import Place
from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.support import HANGWATCH

USER, DOCKER, POD = Place("host", False), Place("docker", True), Place("kubernetes", True)
STRANGERS = "attach, reap and the agent"
EPERM, KILL = 0x50001, 0x80000000
PTRACE, PROCESS_VM_READV, PIDFD_SEND_SIGNAL = 101, 310, 424
# Usage: ACTION CALL COMMAND...
FILTER = """
import ctypes, os, struct, sys
action, call, *command = sys.argv[1:]
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, int(call)), (6, 0, 0, int(action)), (6, 0, 0, 0x7FFF0000)]
text = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(text)), 0, 0) == 0
os.execvp(command[0], command)
"""

needs_filters = pytest.mark.skipif(platform.machine() != "x86_64", reason="uses its call numbers")
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv"
)


def filtered(action, call):
    return (sys.executable, "-c", FILTER, action, call)


def checks(result):
    """By subject, each line's result and the rest of it."""
    lines = re.findall(r"^(ok|note|FAIL) +([^:\n]+):? ?(.*)$", result.stdout, re.MULTILINE)
    return {subject: (outcome, detail) for outcome, subject, detail in lines}


@pytest.fixture
def doctor(sandbox):
    """With no other interpreters on PATH to try, it is quicker."""
    return ("env", f"PATH={sandbox.folder}", HANGWATCH, "doctor")


@pytest.mark.parametrize(
    ("is_capable", "is_ancestor", "forbidding"),
    [(False, False, [1, 2, 3]), (False, True, [2, 3]), (True, False, [3]), (True, True, [3])],
)
def test_which_of_yamas_modes_forbid_reading(is_capable, is_ancestor, forbidding):
    who = {"is_capable": is_capable, "is_ancestor": is_ancestor}
    assert [mode for mode in range(4) if yama_obstacle(mode, USER, **who)] == forbidding


@pytest.mark.parametrize(
    ("where", "mode", "is_ancestor", "words"),
    [
        (USER, 1, False, "`sudo sysctl kernel.yama.ptrace_scope=0`, or run hangwatch as root"),
        (USER, 2, True, "`sudo sysctl kernel.yama.ptrace_scope=1`"),
        (Place("host", True), 2, True, "CapabilityBoundingSet"),
        (USER, 3, True, "ptrace_scope=1 in /etc/sysctl.d, and reboot"),
        (DOCKER, 2, True, "`--cap-add SYS_PTRACE`"),
        (Place("docker", False), 1, False, "`--cap-add SYS_PTRACE --user root`"),
        (DOCKER, 3, True, "on the host, and reboot"),
        (POD, 1, False, 'securityContext.capabilities.add to ["SYS_PTRACE"]'),
        (Place("kubernetes", False), 2, True, "runAsUser to 0"),
        (POD, 3, True, "on the node, and reboot"),
        (Place("docker", False, is_gvisor=True), 1, False, "as this gVisor sandbox's root"),
        (Place("kubernetes", True, is_gvisor=True), 1, False, "capabilities.add"),
    ],
)
def test_the_remedy_fits_the_place(where, mode, is_ancestor, words):
    remedy = yama_obstacle(mode, where, is_capable=False, is_ancestor=is_ancestor).remedy
    assert words in remedy
    assert where.platform == "host" or "sudo" not in remedy


@needs_root
@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ("", "host"),
        ("open('/.dockerenv', 'w')", "docker"),
        ("os.mkdir('/run'); open('/run/.containerenv', 'w')", "docker"),
        ("open('/.dockerenv', 'w'); os.environ['KUBERNETES_SERVICE_HOST'] = 'x'", "kubernetes"),
        ("os.makedirs('/var/run/secrets/kubernetes.io')", "kubernetes"),
        ("own('cgroup', '0::/kubepods.slice/pod1')", "kubernetes"),
        ("own('cgroup', '0::/kubepods.slice/pod1'); open('/.dockerenv', 'w')", "docker"),
        ("own('mounts', 'overlay / overlay rw 0 0\\nproc /proc/sys proc ro 0 0')", "docker"),
        ("own('mounts', '/dev/sda / ext4 ro 0 0\\nproc /proc/sys proc ro 0 0')", "host"),
    ],
)
def test_the_place_is_told_from_what_runtimes_leave(sandbox, signs, expected):
    program = f"""
        import os, pathlib
        from hangwatch.linux import place
        os.chroot(".")
        os.environ.clear()
        os.makedirs("/proc/self")
        own = lambda name, text: pathlib.Path("/proc/self", name).write_bytes(text.encode())
        {signs}
        print(place.here().platform)
    """
    assert sandbox.run(sys.executable, sandbox.write("where.py", program)).stdout == f"{expected}\n"


@needs_gvisor
def test_in_gvisor_run_needs_nothing_and_doctors_remedy_for_attach_works(sandbox, doctor):
    script = f"""
        {HANGWATCH} run -- echo quietly 2>&1
        {" ".join(doctor)} | tee advice
        sh -c "$(sed -n 's/^note attach.*to fix it, run `\\(.*\\)`.*/\\1/p' advice)"
        echo afterwards
        {" ".join(doctor)}
    """
    result = run_in_gvisor(sandbox, "sh", "-c", script)
    assert result.stdout.startswith("quietly\nok")
    assert (result.returncode, "FAIL" in result.stdout) == (0, False), result.stdout
    after = checks(result)
    result.stdout = result.stdout.partition("afterwards")[0]
    before = checks(result)
    assert {before[subject][0] for subject in ("Python stacks", "native stacks", "tracing")} == {
        "ok"
    }
    for subject in (STRANGERS, "py-spy"):
        assert "will not be readable" in before[subject][1]
        assert "ptrace_scope is 1" in before[subject][1]
        assert (before[subject][0], after[subject][0]) == ("note", "ok")


@needs_gvisor
def test_in_gvisor_attach_warns_of_what_would_really_help(sandbox):
    script = f"""
        sleep 1000 &
        {HANGWATCH} attach --once $! 2>&1 | grep warning
        mkfifo ready
        setpriv --reuid 65534 sh -c 'echo; exec sleep 1000' > ready &
        read line < ready
        {HANGWATCH} attach --once $! 2>&1
    """
    own, others = run_in_gvisor(sandbox, "sh", "-c", script).stdout.splitlines()
    assert "start the job with `hangwatch run`, or run `echo 0 >" in own
    assert "belongs to another user" in others
    assert "SYS_PTRACE" in others


@needs_root
def test_a_process_that_is_not_dumpable_takes_the_capability(sandbox):
    closes = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open('ready', 'w').write('y')"
    incapable = ("setpriv", "--bounding-set=-sys_ptrace", sys.executable, "-c")
    job = sandbox.start(*incapable, f"{closes}; input()")
    sandbox.await_file("ready")
    asks = f"from hangwatch.linux.access import stack_obstacle; print(stack_obstacle({job.pid}))"
    assert re.search(
        "may not be read; to fix it, .*SYS_PTRACE", sandbox.run(*incapable, asks).stdout
    )


@needs_filters
@pytest.mark.parametrize("action", [EPERM, KILL], ids=["refuses", "kills"])
def test_a_filter_on_ptrace_costs_only_tracing(sandbox, doctor, action):
    pod = {"KUBERNETES_SERVICE_HOST": "x"}
    result = sandbox.run(*filtered(action, PTRACE), *doctor, env=pod)
    failures = {subject: why for subject, (how, why) in checks(result).items() if how == "FAIL"}
    assert (result.returncode, [*failures]) == (1, ["tracing"])
    assert "a spinning thread's native stack" in failures["tracing"]
    assert "seccompProfile.type to Unconfined" in failures["tracing"]

    job = sandbox.write("job.py", "import queue\nqueue.Queue().get()")
    run = (HANGWATCH, "run", "--stall-timeout", "1", "--", sys.executable, job)
    result = sandbox.run(*filtered(action, PTRACE), *run, env=pod)
    assert result.returncode == 124
    assert f"warning: {failures['tracing']}" in result.stderr
    [incident] = sandbox.incidents()
    assert (len(incident["processes"]), incident["culprits"][0]["frame"]["line"]) == (1, 2)


@needs_filters
@pytest.mark.parametrize(
    ("action", "call", "subject", "words"),
    [
        (KILL, PROCESS_VM_READV, "py-spy", "a seccomp filter forbids process_vm_readv"),
        (EPERM, PIDFD_SEND_SIGNAL, "pidfds", "could reach a new process"),
    ],
)
def test_other_filters_are_only_noted(sandbox, doctor, action, call, subject, words):
    result = sandbox.run(*filtered(action, call), *doctor)
    outcome, detail = checks(result)[subject]
    assert (result.returncode, outcome) == (0, "note")
    assert words in detail
    assert sandbox.run(*filtered(action, call), HANGWATCH, "run", "true").stderr == ""


def doctor_after(sandbox, change):
    program = f"{change}\nfrom hangwatch.cli.main import main\nmain()"
    result = sandbox.run(sys.executable, "-c", program, "doctor", env={"PATH": ""})
    assert result.returncode == 0, result.stdout + result.stderr
    return checks(result)


def test_an_old_py_spy_is_noted(sandbox):
    (old := sandbox.write("py-spy", "#!/bin/sh\necho py-spy 0.4.1")).chmod(0o755)
    change = f"from hangwatch.linux import tools; tools.py_spy_path = lambda: {str(old)!r}"
    outcome, detail = doctor_after(sandbox, change)["py-spy"]
    assert outcome == "note"
    assert "0.4.1 is older than 0.4.2; to fix it, run `pip install -U py-spy`" in detail


def test_missing_io_counters_are_noted(sandbox):
    change = (
        "from hangwatch.linux import procfs; read = procfs.read\n"
        "procfs.read = lambda path, *limit: b'' if path.endswith('/io') else read(path, *limit)"
    )
    outcome, detail = doctor_after(sandbox, change)["I/O counters"]
    assert (outcome, "slow file work" in detail) == ("note", True)
