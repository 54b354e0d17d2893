"""Who holds what: on this kernel, under gVisor, and in containers seen from outside."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hangwatch.linux import sockets
from hangwatch.linux.unix_peers import possible_peers
from tests.containers import PYTHON, container, needs_containers
from tests.gvisor import needs_gvisor, run_in_gvisor
from tests.observe.programs import survey

PROGRAM = Path(survey.__file__)


def check_all_but_the_lock(found):
    peers = {what: each["writers"] for what, each in found.items() if each["connected"]}
    assert peers == {
        "first pair": ["one"],
        "second pair": ["two"],
        "own pair": ["waiter"],
        "client": ["two"],
        "tcp": ["two"],
    }
    assert found["client"]["address"] == "server.sock"
    assert (found["pipe"]["readers"], found["pipe"]["writers"]) == (["waiter"], ["one"])
    assert found["terminal"]["readers"] == ["one"]
    assert found["pid file"]["lockers"] == ["two"]


def test_the_kernels_tables_name_every_holder(sandbox):
    found = json.loads(sandbox.run(sys.executable, PROGRAM, "both").stdout)
    check_all_but_the_lock(found)
    assert (found["lock"]["lockers"], found["lock"]["openers"]) == (["one"], [])


@needs_gvisor
def test_under_gvisor_only_a_locks_holder_is_in_doubt(sandbox):
    found = json.loads(run_in_gvisor(sandbox, sys.executable, PROGRAM, "both").stdout)
    check_all_but_the_lock(found)
    assert (found["lock"]["lockers"], found["lock"]["openers"]) == ([], ["one", "waiter"])


@needs_containers
@pytest.mark.parametrize("first_uid", [None, 100_000])
def test_a_containers_holders_are_told_from_those_of_its_twin(sandbox, first_uid):
    shutil.copy(PROGRAM, sandbox.folder)
    sandbox.folder.chmod(0o755)
    script = f"cd /tmp && exec {PYTHON} /job/survey.py scene"
    command = [*container(first_uid=first_uid), "sh", "-c", script]
    twins = [sandbox.start(*command, stdout=subprocess.PIPE) for _ in range(2)]
    names, _ = (json.loads(twin.stdout.readline()) for twin in twins)
    inside = psutil.Process(twins[0].pid).children(recursive=True)
    found = survey.survey(names, [process.pid for process in inside])
    check_all_but_the_lock(found)
    assert (found["lock"]["lockers"], found["lock"]["writers"]) == (["one"], ["one", "waiter"])


def peers_among(called=(), **paths):
    """Sockets are written `s7`, with their addresses. One that ends in `?` listens."""
    name = {key: sockets.socket_name(key[1:]) for key in paths}
    table = {
        name[key]: sockets.UnixSocket(path.strip("?") or None, None, "?" in path, "?" not in path)
        for key, path in paths.items()
    }
    found = possible_peers(table, {name[key]: path for key, path in dict(called).items()})
    return {sockets.inode_of(n): sorted(map(sockets.inode_of, own)) for n, own in found.items()}


def test_a_pair_beside_a_lone_socket_has_both_neighbours_as_possible_peers():
    assert peers_among(s1="", s2="", s3="") == {1: [2], 2: [1, 3], 3: [2]}


def test_two_clients_in_a_row_do_not_pass_for_a_pair():
    found = peers_among(s1="a?", s2="", s3="", s4="a", s5="a")
    assert found == {2: [3, 4, 5], 3: [2, 4, 5], 4: [2, 3], 5: [2, 3]}


def test_a_client_of_one_of_two_servers_has_a_peer_only_if_it_can_be_asked():
    scene = {"s2": "", "s3": "a", "s5": "", "s6": "b"}
    assert peers_among(**scene)[2] == []
    assert peers_among({"s2": "b", "s5": "a"}, **scene) == {2: [6], 3: [5], 5: [3], 6: [2]}


def test_a_client_that_is_not_yet_accepted_waits_for_the_listener():
    assert peers_among({"s5": "a"}, s1="a?", s2="b?", s5="") == {5: [1]}
