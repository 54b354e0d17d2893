"""Reading incidents: our own, a newer release's, or as an editor or another tool left them."""

import functools
import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from hangwatch.errors import HangwatchError
from hangwatch.incident.model import SCHEMA_VERSION, Frame, Incident, Record

MAX_BYTES = 64 << 20
_MAX_CHOICE = 255
_LIBRARY_FILE = re.compile(r"^<|(?:site|dist)-packages/|/lib(?:64)?/python\d")
_NATIVE_FILE = re.compile(r"\.(?:so(?:\.\d+){0,4}|c|cc|cpp|cu|h|hpp|S)$")
_PACKAGES = {*sys.stdlib_module_names, "_pytest", "execnet", "pluggy", "torch", "xdist"}
_TOO_LARGE = f"too large for an incident file (over {MAX_BYTES >> 20} MiB)"

Value = TypeVar("Value")


def read_incident(path: Path) -> Incident:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise HangwatchError(_TOO_LARGE)
            return decode_incident(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise HangwatchError(f"{path}: {error.strerror}") from None
    except HangwatchError as error:
        raise HangwatchError(f"{path}: {error}") from None


def decode_incident(data: bytes) -> Incident:
    """HangwatchError says whether the data is truncated, foreign, too new or too large."""
    if len(data) > MAX_BYTES:
        raise HangwatchError(_TOO_LARGE)
    document = _parse(data)
    if not isinstance(document, dict) or type(document.get("schema_version")) is not int:
        raise HangwatchError("not a hangwatch incident: its JSON has no integer schema_version")
    if (version := document["schema_version"]) > SCHEMA_VERSION:
        raise HangwatchError(
            f"written by a newer hangwatch (schema version {version}; this one reads up to "
            f"{SCHEMA_VERSION}): upgrade hangwatch"
        )
    if missing := [name for name in ("id", "kind", "summary") if document.get(name) is None]:
        raise HangwatchError(f"not a hangwatch incident: it has no {' or '.join(missing)}")
    incident: Incident = _build(_layout(Incident), document, "$")
    if "status" not in document and any(a.outcome == "exited" for a in incident.actions):
        return replace(incident, status="ended")
    return incident


@functools.cache
def _layout(shape: Any) -> inspect.Type:
    """Cached, because inspecting a type takes far longer than reading an incident."""
    return inspect.type_info(shape)


def _parse(data: bytes) -> object:
    text = data.decode(json.detect_encoding(data), "replace").strip(" \t\r\n\0\x1a\ufeff")
    if not text:
        raise HangwatchError("the file is empty")
    try:
        return json.loads(text, parse_float=_number)
    except json.JSONDecodeError as error:
        if not text.startswith("{"):
            raise HangwatchError(
                "not a hangwatch incident: it is not JSON (for a log, use `hangwatch triage`)"
            ) from None
        if error.msg == "Extra data":
            raise HangwatchError(
                f"not a hangwatch incident: more follows the JSON, on line {error.lineno}"
            ) from None
        is_in_last_token = re.fullmatch(r"[\w.+\\\ufffd-]*", text[error.pos :])
        if is_in_last_token or error.msg.startswith("Unterminated"):
            raise HangwatchError(f"truncated: the JSON stops after {len(data):,} bytes") from None
        raise HangwatchError(f"damaged JSON on line {error.lineno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise HangwatchError(
            "not a hangwatch incident: its JSON is nested too deeply or has an endless number"
        ) from None


def _number(text: str) -> float:
    """Read `3.0` as an integer, since some tools write every number with a point."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _build(kind: inspect.Type, value: Any, where: str) -> Any:
    """Like `msgspec.convert`, but gaps are filled and unknown roles, causes and so on are kept."""
    match kind, value:
        case inspect.UnionType(types=types), _:
            return None if value is None else _build(types[0], value, where)
        case inspect.StructType(cls=record, fields=fields), dict():
            if record is Frame and not ("user" in value and "native" in value):
                value = _guess_origin(value) | value
            return record(
                **{
                    field.name: _build(field.type, value.get(field.name), f"{where}.{field.name}")
                    for field in fields
                    if field.required or value.get(field.name) is not None
                }
            )
        case inspect.VarTupleType(item_type=item), list():
            return tuple(_build(item, each, f"{where}[{i}]") for i, each in enumerate(value))
        case inspect.StrType() | inspect.LiteralType(), str() | None:
            return value or ""
        case inspect.IntType(), int() | None if abs(value or 0) < 2**64:
            return value or 0
        case inspect.FloatType(), int() | float() if abs(value) < 2**64 and math.isfinite(value):
            return float(value)
        case inspect.BoolType(), bool():
            return value
    raise HangwatchError(f"damaged incident: {where} cannot be {json.dumps(value)[:40]}")


def _guess_origin(frame: dict[str, Any]) -> dict[str, bool]:
    file, function = str(frame.get("file") or ""), str(frame.get("function") or "")
    is_python = file.endswith(".py")
    # A dump may give a library's file from its package's root, as `torch/cuda/__init__.py`.
    is_library = (
        _LIBRARY_FILE.search(file) or file.partition("/")[0].removesuffix(".py") in _PACKAGES
    )
    return {
        "user": is_python and not is_library,
        "native": not is_python and ("::" in function or bool(_NATIVE_FILE.search(file))),
    }


class Choice(NamedTuple):
    """A record's field that takes one of the `known` values, such as a cause or a role.

    `holder` is the record, or the dict that stands for it. `place` is like `processes.0.role`.
    """

    place: str
    holder: Any
    field: str
    known: frozenset[object]

    @property
    def value(self) -> Any:
        return _field_of(self.holder, self.field)

    def put(self, value: str | None) -> None:
        """This changes even a frozen record, so it is only for one that nobody else holds yet."""
        if isinstance(self.holder, dict):
            self.holder[self.field] = value
        else:
            msgspec.structs.force_setattr(self.holder, self.field, value)


def _field_of(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


@functools.cache
def _routes(shape: Any) -> list[tuple[tuple[str, ...], frozenset[object]]]:
    """The names of the fields that lead to each choice, and its known values."""

    def walk(kind: inspect.Type, route: tuple[str, ...], *, in_record: bool) -> Iterator[Any]:
        match kind:
            case inspect.LiteralType(values=values) if in_record:
                yield route, frozenset(values)
            case inspect.UnionType(types=types):
                for each in types:
                    yield from walk(each, route, in_record=in_record)
            case inspect.VarTupleType(item_type=item):
                yield from walk(item, route, in_record=False)
            case inspect.StructType(cls=cls, fields=fields):
                for field in fields:
                    is_record = issubclass(cls, Record)
                    yield from walk(field.type, (*route, field.name), in_record=is_record)

    return list(walk(_layout(shape), (), in_record=False))


def _holders(value: object, route: tuple[str, ...], place: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _holders(item, route, f"{place}{number}.")
    elif isinstance(value, dict | msgspec.Struct):
        if route:
            yield from _holders(_field_of(value, route[0]), route[1:], f"{place}{route[0]}.")
        else:
            yield place, value


def choices_in(value: object, shape: Any) -> Iterator[Choice]:
    """`value` has the type `shape`, or is the plain data from which that is to be made."""
    for route, known in _routes(shape):
        for place, holder in _holders(value, route[:-1], ""):
            yield Choice(place + route[-1], holder, route[-1], known)


def convert_keeping_unknown(document: object, shape: Any, *, str_keys: bool = False) -> Any:
    """As strict as `msgspec.convert`, but a newer release's kind, cause, role and so on are kept.

    Only records are read so. Other types, such as the roster, decide what is ended.
    """
    unknown = {}
    for choice in choices_in(document, shape):
        value = choice.value
        if isinstance(value, str) and value not in choice.known and len(value) <= _MAX_CHOICE:
            unknown[choice.place] = value
            choice.put(min(map(str, choice.known)))
    converted = msgspec.convert(document, shape, str_keys=str_keys)
    for choice in choices_in(converted, shape):
        if choice.place in unknown:
            choice.put(unknown[choice.place])
    return converted


def decode_keeping_unknown(data: bytes, shape: type[Value]) -> Value:
    """JSON that some release of hangwatch wrote. Raises what `msgspec.json.decode` does."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError:
        decoded: Value = convert_keeping_unknown(msgspec.json.decode(data), shape, str_keys=True)
        return decoded
