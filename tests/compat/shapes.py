"""What a message's type allows, found without naming any class within it."""

import msgspec
from msgspec import inspect

_RECORDS = (inspect.StructType, inspect.DataclassType, inspect.NamedTupleType)
REQUIRED = "(required)"


def _default(field):
    if field.required:
        return REQUIRED
    made = field.default if field.default_factory is inspect.NODEFAULT else field.default_factory()
    return msgspec.json.decode(msgspec.json.encode(made))


def _fields(kind, place):
    if isinstance(kind, _RECORDS):
        for position, field in enumerate(kind.fields):
            # A named tuple is sent as a list, in which only the position counts.
            name = position if isinstance(kind, inspect.NamedTupleType) else field.encode_name
            yield f"{place}.{name}", _default(field)
            yield from _fields(field.type, f"{place}.{name}")
    inner = (getattr(kind, name, None) for name in ("item_type", "value_type"))
    for each in (*getattr(kind, "types", ()), *filter(None, inner)):
        yield from _fields(each, place)


def fields_of(shape):
    """Every field at any depth, with its default."""
    return dict(_fields(inspect.type_info(shape), ""))


def _sample(kind, name):
    match kind:
        case inspect.StructType() | inspect.DataclassType():
            tag = {kind.tag_field: kind.tag} if getattr(kind, "tag", None) else {}
            return tag | {f.encode_name: _sample(f.type, f.encode_name) for f in kind.fields}
        case inspect.NamedTupleType():
            return [_sample(field.type, "item") for field in kind.fields]
        case inspect.UnionType():
            return _sample(kind.types[0], name)
        case inspect.TupleType():
            return [_sample(item, name) for item in kind.item_types]
        case inspect.VarTupleType() | inspect.ListType() | inspect.FrozenSetType():
            return [_sample(kind.item_type, name)]
        case inspect.DictType():
            return {_sample(kind.key_type, name): _sample(kind.value_type, name)}
        case inspect.LiteralType():
            return min(kind.values)
        case inspect.EnumType():
            return next(iter(kind.cls)).value
        case inspect.StrType():
            return "0123456789abcdef" if name == "publisher" else f"some-{name}"
        case inspect.IntType():
            # These two are positions in lists of one item.
            return 0 if name in ("log", "stacks") else 1 if name.endswith("version") else len(name)
        case inspect.FloatType():
            return len(name) + 0.5
        case inspect.BoolType():
            return True
    raise NotImplementedError(f"no sample for {kind}")


def _overlaid(sample, like):
    if isinstance(sample, dict) and isinstance(like, dict):
        return {key: _overlaid(value, like.get(key)) for key, value in sample.items()}
    if isinstance(sample, list) and isinstance(like, list):
        return [*map(_overlaid, sample, like), *sample[len(like) :]]
    return like if isinstance(sample, str) and isinstance(like, str) else sample


def filled(shape, like=None):
    """An instance with every field set, as no real message has.

    Text is taken from `like` where that has it, since a released reader allows only some causes.
    """
    return msgspec.convert(_overlaid(_sample(inspect.type_info(shape), ""), like), shape)


def enums_in(schema):
    """The allowed values in a JSON Schema, by `Type.field`."""
    found = {}
    for title, definition in schema["$defs"].items():
        if "enum" in definition:
            found[title] = definition["enum"]
        for name, field in definition.get("properties", {}).items():
            for option in field.get("anyOf", [field]):
                if "enum" in option:
                    found[f"{title}.{name}"] = option["enum"]
    return found
