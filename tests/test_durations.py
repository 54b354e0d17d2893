import pytest
from hypothesis import example, given, strategies

from hangwatch.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2m10s", 130), ("1h 5m", 3900), ("1d1h1m1s500ms", 90061.5), ("1.5m2s", 92), ("5ms", 0.005)],
)
def test_units_combine(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["2m10", "10s2m", "1m1m", "1m-5s", "-2m10s", "+", ".", "1 2"])
def test_what_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(strategies.floats(-1, 1e12) | strategies.floats(0, 7200))
@example(1e-5)
def test_whatever_is_printed_can_be_typed(seconds):
    text = format_duration(seconds)
    read = parse_duration(text)
    assert read == pytest.approx(max(seconds, 0), abs=60 if "h" in text else 0.5)
    assert format_duration(read) == text
