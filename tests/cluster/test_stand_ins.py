"""Values that only a later release has cross the wire whole."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from hangwatch.bus import hub_protocol as protocol
from hangwatch.cluster.wire import Finding
from tests.cluster.samples import JOINED, NEWER, as_it_is, from_elsewhere


@pytest.mark.parametrize("encode", [as_it_is, protocol.encode])
@pytest.mark.parametrize("field", NEWER)
def test_a_delivery_and_a_notice_arrive_with_the_value(field, encode):
    sent = from_elsewhere(**{field: NEWER[field]}, **JOINED, notes=("its own note",))
    delivery = protocol.Delivery(incident=sent)
    notice = protocol.Notice(finding=Finding(token="t", incident=sent))
    assert protocol.from_node([encode(delivery)]) == delivery
    assert protocol.from_hub([encode(notice)]) == notice


@pytest.mark.parametrize(
    "damage", [{"id": "../outside"}, {"revision": "2"}, {"cause": 5}, {"cause": "long" * 100}]
)
def test_a_newer_value_excuses_no_other_fault(damage):
    fields = asdict(from_elsewhere(**NEWER))
    assert protocol.from_node([as_it_is({"type": "delivery.1", "incident": fields})])
    damaged = {"type": "delivery.1", "incident": fields | damage}
    assert protocol.from_node([as_it_is(damaged)]) is None


def test_exact_values_reach_no_field_but_those_with_stand_ins():
    sent = from_elsewhere()
    exact = {"id": "../outside", "processes.9.role": "new-role", "cause": "new-cause"}
    received = protocol.from_node([as_it_is(protocol.Delivery(incident=sent, exact=exact))])
    assert received.incident == replace(sent, cause="new-cause")


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.data())
def test_a_damaged_message_with_newer_values_is_read_or_dropped(data):
    sent = bytearray(as_it_is(protocol.Delivery(incident=from_elsewhere(**NEWER))))
    for _ in range(2):
        sent[data.draw(st.integers(0, len(sent) - 1))] = data.draw(st.integers(0x80, 0xDF))
    assert isinstance(protocol.from_node([bytes(sent)]), protocol.Delivery | None)
