"""A job chooses its source, so what is taken from it is bounded."""

from hangwatch.cpython.source_hints import MAX_AWAITED_NAMES, awaited_at, names_in_function


def test_of_too_many_awaited_names_the_innermost_are_kept():
    blocks = [b" " * depth + b"if outer%d.get():" % depth for depth in range(100)]
    names = awaited_at([*blocks, b" " * 100 + b"zeal.wait()"], 101).names
    assert len(names) == MAX_AWAITED_NAMES
    assert {"zeal", "outer99", "outer0"}.intersection(names) == {"zeal", "outer99"}


def test_the_awaited_names_are_looked_up_and_never_walked_for_each_frame():
    class Unwalkable(frozenset):
        __iter__ = None

    lines = [b"def work():", b"    seen.is_set()", b"    done.set()"]
    assert names_in_function(lines, 2, Unwalkable({"done", "seen", "other"})) == ("done",)
