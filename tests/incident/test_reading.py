import json
import re

import pytest
from msgspec.structs import replace

from hangwatch.errors import HangwatchError
from hangwatch.incident.reading import MAX_BYTES, decode_incident, read_incident
from hangwatch.incident.signature import signature
from hangwatch.incident.store import encode
from tests.report.samples import STUCK, orphans, stall

TEXT = encode(stall()).decode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_reads_back_however_it_was_saved(encoding):
    assert decode_incident(TEXT.replace("\n", "\r\n").encode(encoding)) == stall()


def test_text_that_is_not_utf8_is_stored_as_escapes():
    stored = decode_incident(encode(replace(stall(), notes=("/srv/caf\udce9",))))
    assert stored == replace(stall(), notes=(r"/srv/caf\udce9",))


def test_whole_numbers_may_have_a_point():
    assert decode_incident(re.sub(r"(?m)(: \d+)(,?)$", r"\1.0\2", TEXT).encode()) == stall()


def test_every_cut_is_called_truncated():
    data = encode(orphans()).rstrip()
    for size in range(1, len(data)):
        with pytest.raises(HangwatchError, match="truncated"):
            decode_incident(data[:size])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("step 1\n", "not JSON"),
        ('{"name": "a package"}', "not a hangwatch incident"),
        ("[1]", "not a hangwatch incident"),
        ('{"schema_version": 1}', "it has no id"),
        ('{"schema_version": 2, "all": "different"}', "newer hangwatch .schema version 2"),
        (TEXT + TEXT, "more follows"),
        (TEXT.replace('"revision": 1,', '"revision": 1'), "damaged JSON on line 5"),
        (TEXT.replace('"ppid": 900', '"ppid": "x"'), r"processes\[0\].ppid"),
        (TEXT.replace('"quiet_seconds": 120.0', '"quiet_seconds": NaN'), "quiet_seconds"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(HangwatchError, match=f"bad.json: .*{cause}"):
        read_incident(path)


def test_a_huge_file_is_refused(tmp_path):
    with open(path := tmp_path / "huge.json", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(HangwatchError, match="too large"):
        read_incident(path)


def test_gaps_and_unknown_words_are_tolerated():
    frames = [{"function": "f", "file": None}, {"function": "g", "file": "/job/a.py", "line": 2}]
    process = {"pid": 2, "role": "janitor", "threads": [{"frames": frames}]}
    document = {"schema_version": 1, "id": "a", "kind": "stall", "summary": "s", "new": 1}
    incident = decode_incident(json.dumps(document | {"processes": [process]}).encode())
    assert incident.processes[0].role == "janitor"
    assert [frame.user for frame in incident.processes[0].threads[0].frames] == [False, True]


def stuck_at(**changes):
    incident = stall()
    culprit = replace(incident.culprits[0], frame=replace(STUCK, **changes))
    return replace(incident, culprits=(culprit,))


def test_a_signature_outlasts_ranks_hosts_folders_and_line_numbers():
    same = [
        stall(),
        replace(stall(64, 9), host="other", test="tests/test_train.py::test_step[bf16]"),
        stuck_at(file="/elsewhere/test_train.py", line=99),
    ]
    different = [stall(), replace(stall(), cause="store-wait"), stuck_at(source="lock.acquire()")]
    assert len(set(map(signature, same))) == 1
    assert len(set(map(signature, different))) == 3
