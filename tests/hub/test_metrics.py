import re
import shutil
import socket
import subprocess
import sys

import psutil
import pytest
from msgspec.structs import replace

from hangwatch.errors import HangwatchError
from hangwatch.incident.model import Action, Process
from hangwatch_agent.metrics import Metrics, parse_address
from tests.bus.helpers import incident
from tests.hub.cluster import RunningHub, free_port, scrape
from tests.support import ROOT

EXAMPLES = ROOT / "examples" / "prometheus"


@pytest.fixture
def served(cleanup):
    port = free_port()
    metrics = Metrics(str(port))
    cleanup.callback(metrics.close)
    return metrics, port


def test_each_fact_counts_once_however_often_its_incident_is_written(served):
    metrics, port = served
    processes = [
        Process(pid=pid, ppid=1, role="rank", unreadable=reason)
        for pid, reason in enumerate(["Permission denied", "it has exited", None], start=2)
    ]
    stall = incident("stall", processes=tuple(processes))
    exited = Action(pid=2, signal="SIGTERM", outcome="exited")
    spared = Action(pid=3, signal=None, outcome="dry-run")
    orphans = incident("orphans", kind="orphans", cause=None)
    ended = replace(orphans, revision=2, actions=(exited, spared))
    later = replace(stall, revision=2, cause="deadlock", actions=(exited,))
    for write in (stall, orphans, later, ended, ended, incident("another")):
        metrics.count_incident(write)
    metrics.set_jobs(3)
    metrics.observe_loop(0.5)
    values = scrape(port)
    assert values['hangwatch_stalls_total{cause="store-wait"}'] == 2
    assert values['hangwatch_stalls_total{cause="deadlock"}'] == 0
    assert values["hangwatch_orphans_ended_total"] == 1
    assert values["hangwatch_dump_failures_total"] == 1
    assert values["hangwatch_jobs_watched"] == 3
    assert values["hangwatch_loop_seconds_sum"] == 0.5


def test_a_port_alone_means_loopback_and_close_frees_it(served):
    metrics, port = served

    def listening():
        connections = psutil.Process().net_connections()
        return [c.laddr.ip for c in connections if c.laddr.port == port and c.status == "LISTEN"]

    assert listening() == ["127.0.0.1"]
    metrics.close()
    assert listening() == []


def test_off_imports_nothing():
    program = (
        "import sys; from hangwatch_agent.metrics import Metrics; m = Metrics(None); "
        "m.set_jobs(1); m.observe_loop(1); m.close(); print('prometheus_client' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_addresses():
    assert parse_address(":9410") == parse_address(" localhost:9410") == ("127.0.0.1", 9410)
    assert parse_address("[::1]:9410") == ("::1", 9410)
    for bad in ("", "0", "65536", "http://127.0.0.1:9410", "localhost", "٩٤١٠"):
        with pytest.raises(HangwatchError, match="expected PORT or HOST:PORT"):
            Metrics(bad)


def test_a_busy_port_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(HangwatchError, match=f"127.0.0.1:{port}: Address already in use"):
            Metrics(str(port))


def test_the_alerts_and_the_manual_name_the_metrics_that_are_served(sandbox):
    port = free_port()
    RunningHub(sandbox, "tcp://127.0.0.1:*", "--metrics", port)
    served = {name.partition("{")[0] for name in scrape(port) if name.startswith("hangwatch_")}
    assert set(re.findall(r"hangwatch_\w+", (EXAMPLES / "alerts.yml").read_text())) <= served
    families = {re.sub(r"_(bucket|count|sum)$", "", n) for n in served if "_created" not in n}
    manual = (ROOT / "docs" / "metrics.md").read_text()
    assert set(re.findall(r"^\| `(hangwatch_\w+)", manual, re.MULTILINE)) == families


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
@pytest.mark.parametrize("words", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_accepts_the_examples(words):
    command = ["promtool", *words.split()]
    result = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
