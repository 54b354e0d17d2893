"""What runs when an object is called."""

from typing import NamedTuple

from hangwatch.cpython import attributes, dicts, values
from hangwatch.cpython.code import Code
from hangwatch.cpython.code_loader import code_at
from hangwatch.cpython.layout import BODY
from hangwatch.cpython.look import Look

_MAX_WRAPPERS, _MAX_NAME = 8, 256


class Callee(NamedTuple):
    """`code` is None for a native function. `given` are the values that the call names."""

    name: str
    code: Code | None
    globals: int
    builtins: int
    receiver: int
    closure: dict[str, int]
    given: tuple[int, ...] = ()


def _native(name: str, receiver: int) -> Callee:
    return Callee(name, None, 0, 0, receiver, {})


def _function(look: Look, address: int, receiver: int) -> Callee | None:
    at = look.at
    if (loaded := code_at(look, look.word(address + at.function_code))) is None:
        return None
    code, namespace = loaded.code, look.word(address + at.function_globals)
    if look.minor >= 10:
        builtins = look.word(address + at.function_builtins)
    else:
        builtins = dicts.get(look, namespace, "__builtins__")
        if look.type_of(builtins).kind == "module":
            builtins = look.word(builtins + BODY)
    cells = values.first_items(look, look.word(address + at.function_closure), len(code.free))
    closure = {name: look.word(cell + BODY) for name, cell in zip(code.free, cells, strict=False)}
    return Callee(code.name, code, namespace, builtins, receiver, closure)


def module_name(look: Look, address: int) -> str:
    return values.text(look, attributes.attribute(look, address, "__name__"), _MAX_NAME) or ""


def _builtin(look: Look, address: int, receiver: int) -> Callee:
    definition, bound, module = look.words(address + BODY, 3)
    info = look.type_of(bound)
    if info.kind == "module":
        owner = module_name(look, bound)
    elif info.kind == "type":
        owner, receiver = look.type_at(bound).native, bound
    elif not (owner := values.text(look, module, _MAX_NAME) or ""):
        owner, receiver = info.native, bound
    return _native(f"{owner}.{look.c_string(look.word(definition))}", receiver)


def _descriptor(look: Look, address: int, receiver: int) -> Callee:
    owner, name = look.words(address + BODY, 2)
    return _native(f"{look.type_at(owner).name}.{values.text(look, name, _MAX_NAME)}", receiver)


def _class(look: Look, address: int) -> Callee:
    name = f"type:{look.type_at(address).name}"
    initializer = attributes.in_mro(look, address, "__init__")
    if look.type_of(initializer).kind == "function" and (found := _function(look, initializer, 0)):
        return found._replace(name=name)
    return _native(name, 0)


def callee(look: Look, address: int) -> Callee | None:
    receiver = 0
    for _ in range(_MAX_WRAPPERS):
        match look.type_of(address).kind:
            case "function":
                return _function(look, address, receiver)
            case "builtin":
                return _builtin(look, address, receiver)
            case "descriptor":
                return _descriptor(look, address, receiver)
            case "type":
                return _class(look, address)
            case "method" | "method_wrapper":
                address, receiver = look.words(address + BODY, 2)
            case "wrapper":
                address = look.word(address + BODY)
            case _ if look.type_of(address).name.endswith("cython_function_or_method"):
                # It begins as a built-in does or, under the limited API, with a pointer to one.
                inner = look.word(address + BODY)
                is_limited = look.type_of(inner).kind == "builtin"
                return _builtin(look, inner if is_limited else address, receiver)
            case _:
                break
    return None
