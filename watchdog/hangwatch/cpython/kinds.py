"""The native types whose insides the reader knows, by `tp_name`.

Kinds are strings because the reader compares them constantly, and enum members are slow to get.
"""

from typing import Literal

Kind = Literal[
    "unreadable", "opaque", "plain", "constant",
    "int", "bool", "float", "complex", "str", "bytes", "bytearray", "packed", "match",
    "list", "tuple", "dict", "set", "deque",
    "type", "module", "code", "cell", "function", "method", "builtin", "descriptor",
    "method_wrapper", "wrapper", "generator", "awaitable", "iterator", "weakref",
]  # fmt: skip

SEQUENCE_ITERATORS = frozenset(
    f"{name}_iterator" for name in ("list", "tuple", "str", "str_ascii", "bytes", "bytearray")
)
# Where each has the number of items left.
COUNTING_ITERATORS = {
    "set_iterator": 40,
    **{
        f"dict_{direction}{part}iterator": 48
        for direction in ("", "reverse")
        for part in ("key", "value", "item")
    },
    **{
        f"{module}._deque{direction}_iterator": 48
        for module in ("collections", "_collections")
        for direction in ("", "_reverse")
    },
}
# Where the value lies in each, after a cached hash. A Decimal's digits follow a pointer to them.
PACKED = {
    "datetime.date": ((25, 4),),
    "datetime.datetime": ((25, 10),),
    "datetime.timedelta": ((24, 12),),
    "decimal.Decimal": ((24, 1), (32, 16), (72, 8)),
}
_OTHER_ITERATORS = (
    "range_iterator longrange_iterator list_reverseiterator reversed enumerate zip map filter "
    "iterator odict_iterator itertools.islice itertools.count itertools.repeat"
)
_NAMES: dict[Kind, str] = {
    "plain": "object types.SimpleNamespace",
    "constant": "NoneType ellipsis NotImplementedType range re.Pattern _thread.lock _thread.RLock",
    "int": "int",
    "bool": "bool",
    "float": "float numpy.float64",
    "complex": "complex",
    "str": "str",
    "bytes": "bytes",
    "bytearray": "bytearray",
    "packed": " ".join(PACKED),
    "match": "re.Match",
    "list": "list",
    "tuple": "tuple",
    "dict": "dict",
    "set": "set frozenset",
    "deque": "collections.deque",
    "type": "type",
    "module": "module",
    "code": "code",
    "cell": "cell",
    "function": "function",
    "method": "method",
    "builtin": "builtin_function_or_method",
    "descriptor": "method_descriptor classmethod_descriptor wrapper_descriptor",
    "method_wrapper": "method-wrapper",
    # The first member of each of these is what it calls, or what it awaits.
    "wrapper": "staticmethod classmethod property instancemethod functools.partial",
    "awaitable": "coroutine_wrapper async_generator_asend async_generator_athrow anext_awaitable",
    "generator": "generator coroutine async_generator",
    "iterator": " ".join([*SEQUENCE_ITERATORS, *COUNTING_ITERATORS, _OTHER_ITERATORS]),
    "weakref": "weakref weakref.ReferenceType",
}
KINDS: dict[str, Kind] = {name: kind for kind, names in _NAMES.items() for name in names.split()}
