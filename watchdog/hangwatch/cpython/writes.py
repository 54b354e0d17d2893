"""Which descriptor a frame is writing to, in a call that drops what a short write leaves over.

`print` under `python -u` is one. A stop would make the write short, so it is read from here.
"""

import re

from hangwatch.cpython import attributes, callees, frames, values
from hangwatch.cpython.frames import PyFrame
from hangwatch.cpython.layout import BODY
from hangwatch.cpython.look import Look

_WRITES = re.compile(
    r"builtins\.print|posix\.writev?|(?:_socket\.)?socket\.send(?:to|msg)?"
    r"|_io\.(?:TextIOWrapper|FileIO|_IOBase)\.(?:write(?:lines)?|flush|close)"
)
# Where each keeps the stream below it, in every version. The lowest keep their descriptor first.
_BELOW = {"_io.TextIOWrapper": BODY + 16, "_io.BufferedWriter": BODY, "_io.BufferedRandom": BODY}
_LOWEST = ("_io.FileIO", "_socket.socket")
UNKNOWN = -1


def _descriptor(look: Look, address: int) -> int | None:
    for _ in range(len(_BELOW)):
        kind = look.type_of(address).native
        if kind in _LOWEST:
            return look.word(address + BODY) & 0xFFFFFFFF
        if kind not in _BELOW:
            break
        address = look.word(address + _BELOW[kind])
    number = values.number(look, address)
    return number if isinstance(number, int) else None


def written_descriptor(look: Look, frame: PyFrame) -> int | None:
    """None unless it is in such a call."""
    callee, place = callees.callee(look, frames.called(frame)), frame.code.called_at(frame.offset)
    if callee is None or callee.code or place is None or not _WRITES.fullmatch(callee.name):
        return None
    given = [callee.receiver, frame.on_stack(place + 1), frame.on_stack(place + 2)]
    if callee.name == "builtins.print":
        stream = "stderr" if "stderr" in frame.code.names else "stdout"
        given = [attributes.attribute(look, attributes.module(look, "sys"), stream)]
    found = (_descriptor(look, address) for address in given if address)
    return next((fd for fd in found if fd is not None), UNKNOWN)
