"""Every field of every released message and file, whether or not a real one has used it."""

import json

import msgspec
import pytest

from hangwatch.bus import hub_protocol as protocol
from hangwatch.incident.model import Incident
from tests.compat.probes import HUB_MESSAGES, SHAPES, plain
from tests.compat.released import DATA, assert_keeps, assert_readable, load, losses
from tests.compat.shapes import REQUIRED, enums_in, fields_of, filled


@pytest.mark.parametrize("name", SHAPES)
def test_no_field_is_gone_or_has_another_default_and_new_ones_are_optional(name):
    old, new = load(f"shapes/{name}.fields.json"), fields_of(SHAPES[name])
    assert_keeps(new, old)
    added = [place for place in new if place not in old and place.rpartition(".")[0] in {*old, ""}]
    assert [place for place in added if new[place] == REQUIRED] == []


@pytest.mark.parametrize("name", SHAPES)
def test_a_released_one_with_every_field_set_is_read_whole(name):
    data = (DATA / f"shapes/{name}.filled").read_bytes()
    if name in HUB_MESSAGES:
        message = protocol.from_node([data]) or protocol.from_hub([data])
        assert isinstance(message, HUB_MESSAGES[name])
        assert_keeps(*map(msgspec.msgpack.decode, (protocol.encode(message), data)))
    else:
        assert_keeps(plain(msgspec.json.decode(data, type=SHAPES[name])), json.loads(data))


@pytest.mark.parametrize("name", SHAPES)
def test_the_release_reads_one_of_ours_with_every_field_set(name):
    data = (DATA / f"shapes/{name}.filled").read_bytes()
    if name in HUB_MESSAGES:
        ours = filled(SHAPES[name], like=msgspec.msgpack.decode(data))
        assert_readable(name, msgspec.msgpack.decode(protocol.encode(ours)))
    else:
        assert_readable(name, plain(filled(SHAPES[name], like=json.loads(data))))


@pytest.mark.parametrize("name", ["incident", "question", "status", "roster", "state"])
def test_no_kind_cause_role_or_other_such_value_is_gone(name):
    old = enums_in(load(f"shapes/{name}.schema.json"))
    new = enums_in(msgspec.json.schema(SHAPES[name]))
    assert old
    for place, values in old.items():
        assert set(values) <= set(new[place]), place


def test_the_schema_version_is_one_that_the_release_opens():
    assert fields_of(Incident)[".schema_version"] == 1


def test_the_comparison_allows_additions_and_nothing_else():
    old = {"a": [{"b": 1}], "c": None}
    assert list(losses({"a": [{"b": 1, "new": 2}], "c": None, "d": 3}, old)) == []
    assert list(losses({"a": [{"b": 2}]}, old)) == ["/a/0/b was 1, and is 2", "/c is gone"]
    assert len(list(losses({"a": [], "c": None}, old))) == 1
