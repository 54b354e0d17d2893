"""`FlightRecorder::Entry` as torch's FlightRecorder.hpp has declared it, with libstdc++'s types.

`tests/observe/test_recorder_memory.py` compiles the installed torch's header to check these.
"""

import functools
import os
from ctypes import Structure, c_bool, c_float, c_int32, c_int64, c_uint32, c_uint64
from typing import Any

_MUTEX_WORDS = 6 if os.uname().machine == "aarch64" else 5
# c10::ScalarType, in its order.
DTYPES = (
    "Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double", "ComplexHalf",
    "ComplexFloat", "ComplexDouble", "Bool", "QInt8", "QUInt8", "QInt32", "BFloat16",
)  # fmt: skip


def _struct(**members: Any) -> Any:
    """A member that is None is left out."""
    fields = [(name, kind) for name, kind in members.items() if kind]
    return type("Struct", (Structure,), {"_fields_": fields})


def _small_vector(item: Any, room: int) -> Any:
    return _struct(start=c_uint64, count=c_uint32, capacity=c_uint32, inside=item * room)


def _optional(value: Any) -> Any:
    return _struct(value=value, is_set=c_bool)


Vector = _struct(start=c_uint64, end=c_uint64, limit=c_uint64)
Ring = _struct(
    is_enabled=c_bool,
    mutex=c_uint64 * _MUTEX_WORDS,
    entries=Vector,
    capacity=c_uint64,
    next=c_uint64,
)
Traceback = _struct(vtable=c_uint64, frames=Vector)
TracedFrame = _struct(code=c_uint64, last_instruction=c_int32)
_STRING = _struct(start=c_uint64, length=c_uint64, inside=c_uint64 * 2)
# PyPI's wheels before 2.7 have the strings of before C++11.
_OLD_STRING = _struct(start=c_uint64)


def entry_type(minor: int, string: Any = _STRING) -> Any:
    """For torch 2.`minor`."""
    dimensions = _small_vector(c_int64 if minor >= 6 else c_int32, 4)
    return _struct(
        id=c_uint64,
        reset_epoch=c_uint64 if minor >= 10 else None,
        pg_id=c_uint64,
        pg_description=string,
        pg_name=string,
        collective_seq_id=c_uint64,
        p2p_seq_id=c_uint64,
        op_id=c_uint64,
        profiling_name=string,
        traceback=c_uint64 * 2,
        events=c_uint64 * 2,
        time_created=c_int64,
        timeout_ms=c_int64 if minor >= 5 else None,
        is_p2p=c_bool,
        duration=_optional(c_float),
        time_discovered_started=_optional(c_int64),
        time_discovered_completed=_optional(c_int64),
        input_dims=dimensions,
        input_dtypes=Vector,
        output_dims=dimensions,
        output_dtypes=Vector,
        sizes=_small_vector(c_int64, 8),
        thread_id=c_uint64 if minor >= 8 else None,
        thread_name=string if minor >= 8 else None,
        retired=c_bool,
    )


@functools.cache
def entry_types() -> tuple[Any, ...]:
    """One for each release that changed it."""
    newer = (entry_type(minor) for minor in (10, 8, 6, 5, 4))
    return (*newer, *(entry_type(minor, _OLD_STRING) for minor in (6, 5, 4)))
