"""What only a job's source tells, such as whether one thread may be what another waits for.

A worker that will set the main thread's event and a background logger look alike from outside.
"""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

_RECEIVER = re.compile(rb"\b(\w+)\.(?:wait|wait_for|get|acquire|is_set|empty|qsize|done)\(")
_FLAG = re.compile(rb"^\s*while (?:not )?(?:len\()?(?:\w+\.)*(?!True\b)(\w+)\s*[:<>=!)\[]")
_DEFINITION = re.compile(rb"\s*(?:async )?def ")
_ONLY_LOOKS = re.compile(rb"\b\w+\.(?:qsize|empty|is_set|wait)\(")
_ALARM = re.compile(rb"alarm\(|setitimer\(|dump_traceback_later\(")
_REACH = 200
MAX_AWAITED_NAMES = 64


class Awaited(NamedTuple):
    """`names` has `done` for a line `done.wait()`, or for one inside `while not done:`."""

    names: tuple[str, ...] = ()
    checks_threads: bool = False


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _enclosing(lines: Sequence[bytes], number: int) -> list[int]:
    """The indexes of line `number` and of the blocks around it, up to its function's `def`."""
    if not 0 < number <= len(lines):
        return []
    found = [number - 1]
    for index in range(number - 2, max(number - _REACH, -1), -1):
        if _DEFINITION.match(lines[found[-1]]):
            break
        if lines[index].strip() and _indent(lines[index]) < _indent(lines[found[-1]]):
            found.append(index)
    return found


def awaited_at(lines: Sequence[bytes], number: int) -> Awaited:
    around = [lines[index][:500] for index in _enclosing(lines, number)]
    found = (name for line in around for name in (*_RECEIVER.findall(line), *_FLAG.findall(line)))
    names = list(dict.fromkeys(found))[:MAX_AWAITED_NAMES]
    return Awaited(tuple(sorted(map(bytes.decode, names))), any(b"is_alive" in a for a in around))


def names_in_function(lines: Sequence[bytes], number: int, names: Set[str]) -> tuple[str, ...]:
    """Which of `names` the function around that line uses, other than by looking at them."""
    if not names or not (blocks := _enclosing(lines, number)):
        return ()
    start, words = blocks[-1], set[bytes]()
    for index in range(start, min(start + 2 * _REACH, len(lines))):
        line = lines[index][:500]
        if index >= number and line.strip() and _indent(line) <= _indent(lines[start]):
            break
        words.update(re.findall(rb"\w+", _ONLY_LOOKS.sub(b"", line)))
    return tuple(sorted(filter(names.__contains__, map(bytes.decode, words))))


def sets_alarm(lines: Sequence[bytes]) -> bool:
    return _ALARM.search(b"\n".join(lines)) is not None
