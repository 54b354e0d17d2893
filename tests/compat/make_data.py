"""Makes a release's data, by running that release on real hangs. As root, in the repository:

    RELEASE/bin/python -m tests.compat.make_data tests/compat/data/VERSION

RELEASE is an environment with that release and its `dev` extra. Everything runs in namespaces of
its own, so the agent sees no other process, and the data has no name of this machine.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import zmq
from hangwatch.settings import OPTIONS

from hangwatch.bus import hub_protocol
from hangwatch.bus.subscriber import Subscriber
from hangwatch.judge import catalogue
from hangwatch.observe.channel import Channel
from hangwatch_agent.config import AGENT_OPTIONS
from tests.compat import probes, shapes
from tests.hub.cluster import RunningHub
from tests.support import PATIENCE, ROOT, Sandbox, wait_for

WORK = Path("/srv")
_UNSHARE = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "--uts", "--net")
_PREPARE = f'mount -t tmpfs none {WORK} && ip link set lo up && "$@"; exit $?'

# None is the default, so that a key which is ignored shows.
SETTINGS = {
    "stall-timeout": "5m",
    "heartbeat-timeout": "90s",
    "test-timeout": "1h",
    "on-stall": "kill",
    "on-orphan": "report",
    "incident-dir": "/srv/incidents",
    "publish": "ipc:///srv/incidents.sock",
    "hub": "tcp://127.0.0.1:7400",
    "keys": "/srv/keys",
    "orphan-grace": 45,
    "kill-grace": "500ms",
    "ledger": False,
    "keep": ["redis-server"],
}
AGENT_SETTINGS = SETTINGS | {
    "dry-run": True,
    "on-leftover": "kill",
    "max-kills-per-minute": 12,
    "scope-user": ["1234"],
    "scope-cgroup": ["/system.slice/runner*"],
    "scope-dir": ["/srv/ci"],
    "retention": "7d",
    "max-store-size": "2G",
    "metrics": "127.0.0.1:9410",
    "state-dir": "/srv/state",
    "runtime-dir": "/srv/run",
}
RULE = {
    "user": "1234",
    "cgroup": "/system.slice/nightly*",
    "dir": "/srv/ci/nightly",
    "command": "tests/nightly",
    "stall-timeout": "20m",
    "heartbeat-timeout": "off",
    "test-timeout": 7200,
    "on-stall": "auto",
    "on-orphan": "kill",
    "orphan-grace": "1m",
    "kill-grace": 1.5,
    "dry-run": False,
    "on-leftover": "report",
    "keep": ["*/model-cache *"],
    "watch": False,
}
PUBLIC_NAMES = (
    "hangwatch:beat",
    "hangwatch:section",
    "hangwatch:torch.enable",
    "hangwatch.torch:enable",
    "hangwatch.bus.subscriber:Subscriber",
    "hangwatch.bus.subscriber:Subscriber.receive",
    "hangwatch.bus.subscriber:Subscriber.close",
    "hangwatch.bus.subscriber:Delivery",
    "hangwatch.errors:HangwatchError",
    "hangwatch.incident.model:Incident",
    "hangwatch.injob.plugin:pytest_addoption",
    "hangwatch.injob.plugin:pytest_configure",
    *(
        f"hangwatch.bus.hub_protocol:{name}"
        for name in vars(hub_protocol)
        if name[0].isupper() and name != "Annotated"
    ),
    *(
        f"hangwatch.bus.hub_protocol:{n}"
        for n in ("encode", "from_node", "from_hub", "Delivery.of")
    ),
)
COMMAND_LINES = (
    ["hangwatch", "run", "--", "sh", "-c", "exit 3"],
    ["hangwatch", "run", "--", "sh", "-c", "kill -TERM $$"],
    ["hangwatch", "run", "--", "/dev/null"],
    ["hangwatch", "run", "--", "no-such-program"],
    ["hangwatch", "run", "--stall-timeout", "soon", "--", "true"],
    ["hangwatch", "attach", "4194304"],
    ["hangwatch", "show", "no-such-file.json"],
    ["hangwatch", "status", "--runtime-dir", "no-such-folder"],
    ["hangwatch-agent", "--check", "--config", "empty.toml"],
    ["hangwatch-agent", "--check", "--config", "no-such-file.toml"],
    ["hangwatch-hub"],
    ["python", "-m", "hangwatch", "--version"],
    ["python", "-m", "hangwatch_agent.hub", "--version"],
    ["python", "-m", "pytest", "--hangwatch", "--markers"],
)


class Output:
    """Writes files, with neutral names in place of this machine's."""

    def __init__(self, folder):
        self._folder = folder
        cgroups = Path("/proc/self/cgroup").read_text().splitlines()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        names = {
            sys.prefix: "/opt/venv",
            sys.base_prefix: "/opt/python",
            str(ROOT): "/srv/checkout",
            boot: re.sub(r"\w", "0", boot),
            **{path: "/ci" for line in cgroups if (path := line.split(":", 2)[2]) != "/"},
        }
        self._names = sorted(names.items(), key=lambda pair: -len(pair[0]))

    def _neutral(self, value):
        match value:
            case str():
                for name, neutral in self._names:
                    value = value.replace(name, neutral)
                return value
            case bytes():
                return self._neutral(value.decode()).encode()
            case dict():
                return {key: self._neutral(item) for key, item in value.items()}
            case list():
                return [self._neutral(item) for item in value]
        return value

    def raw(self, name, data):
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def text(self, name, data):
        self.raw(name, self._neutral(data))

    def json(self, name, value):
        self.text(name, json.dumps(value, indent=1).encode() + b"\n")

    def neutral_message(self, data):
        """Strings are replaced where they lie, since encoding it anew would change other bytes."""
        document, encode = msgspec.msgpack.decode(data), msgspec.msgpack.encode
        for text in _strings_in(document):
            data = data.replace(encode(text), encode(self._neutral(text)))
        assert msgspec.msgpack.decode(data) == self._neutral(document)
        return data


def _strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def only_file(folder, pattern):
    (path,) = folder.glob(pattern)
    return path.read_bytes()


def as_toml(table):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())


def as_variables(table):
    return {
        f"HANGWATCH_{key.upper().replace('-', '_')}": str(v[0] if isinstance(v, list) else v)
        for key, v in table.items()
    }


def make_interface(out, sandbox):
    programs = ("hangwatch", "hangwatch-agent", "hangwatch-hub")
    out.json("commands.json", {name: probes.commands(sandbox, name) for name in programs})
    out.json("entry-points.json", probes.entry_points())
    out.json("imports.json", {path: probes.parameters(path) for path in PUBLIC_NAMES})
    codes = {json.dumps(line): probes.exit_code(sandbox, line) for line in COMMAND_LINES}
    out.json("exit-codes.json", codes)
    rows = (*catalogue.NATIVE_ROWS, *catalogue.PYTHON_ROWS)
    out.json("hub/rows.json", {row.name: [row.kind.value, row.what] for row in rows})


def make_shapes(out, _):
    for name, shape in probes.SHAPES.items():
        schema = json.dumps(msgspec.json.schema(shape)).encode()
        out.text(f"shapes/{name}.schema.json", schema + b"\n")
        out.json(f"shapes/{name}.fields.json", shapes.fields_of(shape))
        if name in probes.HUB_MESSAGES:
            out.raw(f"shapes/{name}.filled", hub_protocol.encode(shapes.filled(shape)))
        else:
            out.text(f"shapes/{name}.filled", msgspec.json.encode(shapes.filled(shape)))


def make_configuration(out, sandbox):
    assert {key.replace("-", "_") for key in SETTINGS} == set(OPTIONS)
    assert {key.replace("-", "_") for key in AGENT_SETTINGS} == {*OPTIONS, *AGENT_OPTIONS}
    variables, agent_variables = as_variables(SETTINGS), as_variables(AGENT_SETTINGS)
    read = {
        "defaults": probes.settings(sandbox.folder, {}),
        "variables": probes.settings(sandbox.folder, variables),
        "agent defaults": probes.agent_settings("/dev/null", {}),
        "agent variables": probes.agent_settings("/dev/null", agent_variables),
    }
    project = sandbox.write("pyproject.toml", f"[tool.hangwatch]\n{as_toml(SETTINGS)}")
    agent = sandbox.write("agent.toml", f"{as_toml(AGENT_SETTINGS)}\n[[rule]]\n{as_toml(RULE)}")
    read["file"] = probes.settings(sandbox.folder, {})
    read["agent file"] = probes.agent_settings(agent, {})
    # Under its own name, tools would take it for this folder's configuration.
    out.text("config/project.toml", project.read_bytes())
    out.text("config/agent.toml", agent.read_bytes())
    out.json("config/variables.json", {"commands": variables, "agent": agent_variables})
    out.json("config/as-read.json", read)


def make_stall(out, sandbox):
    command = ("hangwatch", "run", "--stall-timeout", 3, "--", "pytest", "-n", 1, "suite.py")
    assert sandbox.run(*command, env=probes.CI_JOB).returncode == 1
    out.text("incidents/stall.json", only_file(sandbox.incident_dir, "*.json"))
    out.text("ledger.jsonl", only_file(sandbox.incident_dir, "*.jsonl"))


def make_orphans(out, sandbox):
    job = sandbox.start("hangwatch", "run", "--", "python", "abandons.py", "ready")
    sandbox.await_file("ready")
    job.communicate(timeout=PATIENCE)
    out.text("incidents/orphans.json", only_file(sandbox.incident_dir, "*.json"))


def make_channel(out, sandbox):
    watched = {"HANGWATCH_WATCHER": str(os.getpid()), "HANGWATCH_LEDGER_FILE": "ledger.jsonl"}
    job, fd = probes.start_speaker(sandbox, WITH_RECORDER="1", **watched)
    out.json("channel/from-job.json", probes.channel_bytes(job.pid, fd))
    channel = Channel.open(job.pid, fd)
    channel.greet(*probes.GREETING)
    channel.post_verdict(*probes.VERDICT)
    out.json("channel/with-watchers-part.json", probes.channel_bytes(job.pid, fd))


def _relay(front, hub_endpoint, is_done):
    """Passes messages between nodes and the hub. Returns each with its time and its node."""
    backs, said, started = {}, [], time.monotonic()
    while not is_done() or front.poll(200):
        assert time.monotonic() - started < PATIENCE
        for ready in zmq.select([front, *backs.values()], [], [], 0.1)[0]:
            if ready is front:
                route, data = front.recv_multipart()
                if route not in backs:
                    backs[route] = front.context.socket(zmq.DEALER)
                    backs[route].connect(hub_endpoint)
                backs[route].send(data)
            else:
                route = next(route for route, back in backs.items() if back is ready)
                front.send_multipart([route, data := ready.recv()])
            said.append((time.monotonic() - started, list(backs).index(route), data))
    return said


def make_fleet(out, sandbox):
    hub = RunningHub(sandbox, "tcp://127.0.0.1:7400", "--metrics", 9411)
    out.json("metrics/hub.json", probes.metric_names(9411))
    front = zmq.Context.instance().socket(zmq.ROUTER)
    front.bind(endpoint := "tcp://127.0.0.1:7401")
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    runs = [
        sandbox.start(
            *("unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "sh"),
            *("hangwatch", "run", "--hub", endpoint, "--stall-timeout", 4, "--incident-dir", host),
            *("--", "sh", "-c", f"RANK={rank} python ranks.py; exit $?"),
            env=group | {"MASTER_PORT": "29500"},
        )
        for rank, host in enumerate(("ash", "birch"))
    ]
    said = _relay(front, hub.endpoint, lambda: all(run.poll() is not None for run in runs))
    messages = [(at, node, out.neutral_message(data)) for at, node, data in said]
    out.raw("hub/conversation.msgpack", msgspec.msgpack.encode(messages))
    assert hub.stop(15) == 0
    out.text("incidents/fleet-on-hub.json", only_file(hub.folder, "*.json"))
    out.text("incidents/fleet-on-node.json", only_file(sandbox.folder / "birch", "*.json"))


def _make_stream(out, endpoint, plain):
    out.json("stream/plain.json", [frame.decode() for frame in plain.recv_multipart()])
    listener, reader = (zmq.Context.instance().socket(kind) for kind in (zmq.XPUB, zmq.XSUB))
    listener.bind("tcp://127.0.0.1:7411")
    with Subscriber("tcp://127.0.0.1:7411"):
        request = next(r for r in iter(listener.recv, None) if r.startswith(b"\x01hangwatch"))
    reader.connect(endpoint)
    reader.send(request)
    answer = [frame.decode() for frame in reader.recv_multipart()]
    out.json("stream/reliable.json", {"request": request.decode(), "answer": answer})


def make_agent(out, sandbox):
    """One orphan is ended and one is still waited for, beside a test that hangs."""
    runtime, state, endpoint = WORK / "run", sandbox.folder / "state", "tcp://127.0.0.1:7410"
    sandbox.write(
        "agent.toml", '[[rule]]\ncommand = "later"\norphan-grace = "1h"\nkeep = ["redis"]'
    )
    plain = zmq.Context.instance().socket(zmq.SUB)
    plain.subscribe("")
    plain.connect(endpoint)
    sandbox.start(
        *("hangwatch-agent", "--config", "agent.toml", "--scope-dir", sandbox.folder),
        *("--runtime-dir", runtime, "--state-dir", state, "--publish", endpoint),
        *("--stall-timeout", 3, "--orphan-grace", 1, "--metrics", 9410),
    )
    wait_for(lambda: "ready" in sandbox.output, "the agent")
    out.json("metrics/agent.json", probes.metric_names(9410))
    sandbox.start("pytest", "-n", 1, "suite.py", env=probes.CI_JOB)
    wait_for(lambda: list(state.glob("*.json")), "the stall")

    def saved():
        found = json.loads((state / ".agent-state").read_text())
        return len(found["kills"]), len(found["orphans"])

    for name, outcome in (("now", (1, 0)), ("later", (1, 1))):
        job = sandbox.start("python", "abandons.py", name)
        sandbox.await_file(name)
        job.communicate(timeout=PATIENCE)
        wait_for(lambda wanted=outcome: saved() == wanted, "the orphan", 30)
    out.text("agent-state.json", (state / ".agent-state").read_bytes())
    _make_stream(out, endpoint, plain)
    clients = {
        "status": ["status"],
        "incidents": ["collect", "out"],
        "roster": ["reap", "--dry-run"],
    }
    for name, arguments in clients.items():
        with probes.canned_agent(sandbox.folder, b"\n") as questions:
            sandbox.run("hangwatch", *arguments, "--runtime-dir", ".", env=probes.CI_JOB)
        out.text(f"control/{name}.question", questions[0])
        out.text(f"control/{name}.answer", probes.ask_agent(runtime, questions[0]))


def main(folder):
    socket.sethostname("node")
    folder.mkdir(parents=True)
    makers = (make_interface, make_shapes, make_configuration, make_stall, make_orphans)
    for make in (*makers, make_channel, make_fleet, make_agent):
        print(name := make.__name__.removeprefix("make_"), flush=True)
        shutil.copytree(probes.PROGRAMS, WORK / name)
        with contextlib.closing(Sandbox(WORK / name)) as sandbox:
            make(Output(folder), sandbox)
    zmq.Context.instance().destroy(linger=0)


if __name__ == "__main__":
    if os.getppid() == 1 and sys.argv[2:] == ["--inside"]:
        main(Path(sys.argv[1]).absolute())
    else:
        inside = (sys.executable, "-m", "tests.compat.make_data", sys.argv[1], "--inside")
        command = (*_UNSHARE, "sh", "-c", _PREPARE, "sh", *inside)
        sys.exit(subprocess.call(command, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}))
