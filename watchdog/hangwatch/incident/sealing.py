"""The one pass that makes a record fit to leave: every string is masked, and only then cut.

It goes by the record's types, so a new field is masked without anybody having to think of it.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from hangwatch.incident.model import Incident
from hangwatch.masking.secrets import Secrets
from hangwatch.text import shorten

Sealed = TypeVar("Sealed")

# Stands between the files of an `output_tail`, each of which is cut by itself.
OUTPUT_GAP = "\n\0\n"

# hangwatch makes these itself, and finds records by them.
_OWN_FIELDS = ("created_at", "host", "on_host", "silent", "signal", "kind", "cause", "row")
_CUTS: dict[str, Callable[[str], str]] = {
    "command": lambda text: shorten(text, 1000),
    "url": lambda text: shorten(text, 500),
    "output_tail": lambda text: "\n".join(part[-8192:] for part in text.split(OUTPUT_GAP)),
}


def _is_a_code(annotation: object) -> bool:
    """One of our own words, such as a cause, even if somebody's password is the same word."""
    return get_origin(annotation) is Literal or any(map(_is_a_code, get_args(annotation)))


@functools.cache
def _text_fields(record: type[msgspec.Struct]) -> list[str]:
    own = (*_OWN_FIELDS, "id") if issubclass(record, Incident) else _OWN_FIELDS
    return [
        field.name
        for field in msgspec.structs.fields(record)
        if field.name not in own and not _is_a_code(field.type)
    ]


def _sealed(value: Any, mask: Callable[[str], str], field: str) -> Any:
    match value:
        case str():
            return _CUTS.get(field, str)(mask(value))
        case msgspec.Struct():
            names = _text_fields(type(value))
            changes = {name: _sealed(getattr(value, name), mask, name) for name in names}
            return msgspec.structs.replace(value, **changes)
        case tuple() | list():
            return type(value)(_sealed(item, mask, field) for item in value)
        case dict():
            return {key: _sealed(item, mask, field) for key, item in value.items()}
    return value


def seal(record: Sealed, secrets: Secrets) -> Sealed:
    """`record` is any nest of structs, tuples, lists and dictionaries."""
    # Alike processes repeat the same frames thousands of times.
    sealed: Sealed = _sealed(record, functools.cache(secrets.mask), "")
    return sealed
