"""Secrets are planted in every input, and looked for in every output."""

import io
import json
import random
import string
import sys

import msgspec
from hypothesis import given, settings, strategies
from msgspec.structs import replace

from hangwatch.incident import store
from hangwatch.incident.model import CiJob, Incident
from hangwatch.incident.sealing import seal
from hangwatch.masking.secrets import Secrets
from hangwatch.report.ci import announce
from hangwatch.report.html import render_html
from hangwatch.report.markdown import render_markdown
from hangwatch.report.text import render_text
from tests.agent.conftest import machine  # noqa: F401
from tests.masking.test_text import KEY, KEY_LINES
from tests.report.samples import stall
from tests.support import HANGWATCH, wait_for

OUR_OWN = {"created_at", "host", "on_host", "silent", "signal"}
# The value of DB_PASSWORD, wherever a job can put text, also across the limits that cut it.
SUITE = """
    import os, subprocess, sys, threading, time, hangwatch, pytest
    SECRET = os.environ.pop("DB_PASSWORD")
    LATE = os.environ["LATE_TOKEN"] = open("../late").read()

    @pytest.mark.parametrize("value", [SECRET, LATE])
    def test_earlier(value):
        pass

    @pytest.mark.parametrize("value", [SECRET])
    def test_stuck(value):
        print(os.environ["DEPLOY_KEY"], "x" * 8000, SECRET, LATE, flush=True)
        for width in (0, 394):
            name = "t" * width + SECRET
            threading.Thread(target=threading.Event().wait, name=name, daemon=True).start()
        script = f"raise ValueError({SECRET!r})"
        subprocess.run([sys.executable, "-c", f"import time; time.sleep(1); {script}"])
        for width in range(960, 1000, 8):
            subprocess.Popen(["sh", "-c", "read line", "x" * width, SECRET], stdin=subprocess.PIPE)
        open(f"{SECRET}.py", "w").write(
            f"def wait_{SECRET}():\\n"
            f"    while not os.path.exists({SECRET!r}): time.sleep(0.1)  # {'x' * 130}{SECRET}\\n"
            f"wait_{SECRET}()"
        )
        with hangwatch.section("s" * 94 + SECRET):
            open("../stuck", "w").write("yes")
            exec(compile(open(f"{SECRET}.py").read(), os.path.abspath(f"{SECRET}.py"), "exec"))
"""
LEAVES = """
    import multiprocessing, os, subprocess, sys, threading
    secret = os.environ["DB_PASSWORD"]
    subprocess.Popen(["sh", "-c", "sleep 1000; :", secret])
    def stay(ready):
        held = open(f"{secret}.lock", "w")
        ready.set()
        threading.Event().wait()
    multiprocessing.Process(target=stay, args=[ready := multiprocessing.Event()]).start()
    ready.wait()
    os._exit(0)
"""


class Planted:
    def __init__(self, sandbox, seed):
        letters = random.Random(seed).choices(string.ascii_uppercase, k=40)
        self.secret, self.late = "".join(letters[:20]), "".join(letters[20:])
        self.sandbox, self.folder = sandbox, sandbox.folder / f"in-{self.secret}"
        self.folder.mkdir()
        sandbox.write("late", self.late)
        sandbox.write("test_it.py", SUITE)
        sandbox.write("leaves.py", LEAVES)
        self.variables = {
            "DB_PASSWORD": self.secret,
            "DEPLOY_KEY": KEY,
            "PYTEST_CURRENT_TEST": f"outer.py::test[{self.secret}] (call)",
            "CI_JOB_ID": "7",
            "CI_JOB_URL": f"https://ci.example/{self.secret}",
        }
        # The job's own output is not ours to mask.
        self.inside = ("sh", "-c", f'cd {self.folder} && exec "$@" >/dev/null 2>&1', "sh")
        self.pytest = (*self.inside, "pytest", "../test_it.py", "-k", f"not {self.secret}x")

    def assert_absent(self, *texts):
        files = [path.read_text() for path in self.sandbox.incident_dir.iterdir()]
        everything = "\n".join([*files, *texts])
        pieces = [s[at : at + 5] for s in (self.secret, self.late) for at in range(16)]
        pieces += [line[:12] for line in KEY_LINES]
        lines = [line for line in everything.splitlines() if any(p in line for p in pieces)]
        assert lines == []


def filled(kind, text, name=""):
    """A value of this type with `text` in every string."""
    match kind:
        case msgspec.inspect.StrType():
            return "ours" if name in OUR_OWN else text
        case msgspec.inspect.StructType():
            return kind.cls(**{f.name: filled(f.type, text, f.name) for f in kind.fields})
        case msgspec.inspect.UnionType():
            return filled(kind.types[0], text, name)
        case msgspec.inspect.VarTupleType():
            return (filled(kind.item_type, text, name),)
        case msgspec.inspect.LiteralType():
            return kind.values[0]
    return 1


@settings(derandomize=True, database=None, max_examples=25, deadline=None)
@given(
    secret=strategies.text("ÀÉÎÕÜÇÑ", min_size=6, max_size=40),
    before=strategies.sampled_from([0, 115, 495, 595, 995]),
    after=strategies.sampled_from([0, 8189]),
)
def test_every_field_of_an_incident_is_masked_before_it_is_cut(secret, before, after):
    incident = filled(msgspec.inspect.type_info(Incident), "x" * before + secret + "y" * after)
    job = replace(incident.job, ci=replace(incident.job.ci, system="gitlab", id="1", leg=None))
    incident = replace(incident, id="one", created_at="2026-01-01T00:00:00Z", job=job)
    assert store.encode(incident).decode().count(secret) > 40
    sealed, text = seal(incident, Secrets({"TOKEN": secret})), io.StringIO()
    render_text(sealed, everything=True, stream=text)
    outputs = [
        store.encode(sealed).decode(),
        text.getvalue(),
        render_markdown(sealed, everything=True),
        render_html([sealed], [], everything=True),
        announce(sealed, None, {"GITHUB_ACTIONS": "true"}),
    ]
    assert set("".join(outputs)).isdisjoint(secret)
    assert (len(sealed.job.command), len(sealed.output_tail)) == (
        min(before + 3 + after, 1000),
        min(before + 3 + after, 8192),
    )


def test_our_own_words_stay_even_if_they_are_somebodys_password():
    incident = stall()
    words = (incident.cause, incident.status, incident.id, incident.created_at)
    sealed = seal(incident, Secrets({f"TOKEN_{n}": word for n, word in enumerate(words)}))
    assert (sealed.cause, sealed.status, sealed.id, sealed.created_at) == words


def test_a_password_that_is_a_plain_word_leaves_the_names_of_the_jobs_code():
    incident, ci = stall(), CiJob(system="github", id="77/1/test-project")
    incident = replace(incident, job=replace(incident.job, ci=ci), output_tail="login project")
    sealed = seal(incident, Secrets({"DB_PASSWORD": "project", "A_TOKEN": "test_train"}))
    assert (sealed.test, sealed.job.ci) == (incident.test, ci)
    assert sealed.culprits[0].frame.file == "/srv/ci/project/tests/test_train.py"
    assert sealed.output_tail == "login ***"


def test_an_incident_without_secrets_is_unchanged():
    assert seal(stall(), Secrets({"TOKEN": "absent"})) == stall()


def test_run_leaks_nothing(sandbox):
    planted = Planted(sandbox, seed=1)
    summary = sandbox.folder / "summary.md"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    run = (HANGWATCH, "run", "--stall-timeout", "3", "--")
    stuck = sandbox.run(*run, *planted.pytest, env=planted.variables | github)
    leaves = (*planted.inside, sys.executable, "../leaves.py", planted.secret)
    left = sandbox.run(*run, *leaves, env=planted.variables | github)
    [incident], [orphans] = sandbox.incidents(), sandbox.incidents("orphans")
    assert incident["test"].endswith("::test_stuck[***]")
    assert "a loop that polls" in incident["summary"]
    assert "xxx *** ***\nTraceback" in incident["output_tail"]
    assert orphans["leftovers"][0]["command"] == "sh -c sleep 1000; : ***"
    [ledger] = sandbox.incident_dir.glob("*.jsonl")
    assert "test_earlier[***]" in ledger.read_text()
    planted.assert_absent(stuck.stderr, left.stderr, summary.read_text())


def test_a_watcher_that_has_none_of_the_jobs_variables_leaks_nothing(machine):  # noqa: F811
    planted = Planted(sandbox := machine.sandbox, seed=2)
    machine.start_agent("--stall-timeout", "3", "--orphan-grace", "1h")
    machine.start(*planted.pytest, env=planted.variables)
    leaves = (*planted.inside, sys.executable, "../leaves.py", planted.secret)
    machine.start(*leaves, env=planted.variables, run="leaves")
    sandbox.await_file("stuck")
    wait_for(lambda: any("test_stuck" in (i["test"] or "") for i in sandbox.incidents()))
    wait_for(lambda: machine.status()["orphans"], "the orphan")
    status = json.dumps(machine.status())
    once = machine.run("hangwatch", "attach", "--once", machine.pid("first"))
    reaped = machine.run("hangwatch", "reap", "--json")
    assert "test_stuck[***]" in status and "leaves.py ***" in status
    assert "test_stuck[***]" in once.stdout
    assert json.loads(reaped.stdout)[0]["left_files"][0].endswith("/***.lock")
    assert (sandbox.incident_dir / ".agent-state").exists()
    outputs = (once.stdout, once.stderr, reaped.stdout, reaped.stderr)
    planted.assert_absent(status, machine.agent_log.read_text(), *outputs)
