"""Copies code objects out of a process, once each."""

import marshal
import weakref

from hangwatch.cpython import values
from hangwatch.cpython.blake import blake2b
from hangwatch.cpython.code import Code, Contents
from hangwatch.cpython.instructions import Operand
from hangwatch.cpython.layout import SIZE
from hangwatch.cpython.look import LoadedCode, Look

_MAX_CODES, _MAX_CACHED_BYTES = 4096, 4 << 20
_MAX_BYTECODE, _MAX_TABLE = 192 << 10, 512 << 10
_MAX_ITEMS, _MAX_NAME, _MAX_PATH, _MAX_CONSTANT = 20_000, 256, 4096, 100
_CELL, _FREE = b"\x40", b"\x80"

# The ranks of a job run the same code, and one decoding serves them all.
_shared: weakref.WeakValueDictionary[bytes, Code] = weakref.WeakValueDictionary()


def _names(look: Look, address: int) -> tuple[str, ...]:
    names = []
    for item in values.first_items(look, address, _MAX_ITEMS):
        names.append(values.text(look, item, _MAX_NAME) or "")
        look.charge(len(names[-1]) // 4)  # One long name may be listed over and over.
    return tuple(names)


def _constant(look: Look, address: int) -> Operand:
    text = values.text(look, address, _MAX_CONSTANT + 1)
    if text is None:
        return values.number(look, address)
    return text if len(text) <= _MAX_CONSTANT else None


def _line_opcode(look: Look, monitoring: int, unit: int) -> int:
    # Entries had two bytes, of which the very first was 0, until 3.13 put their width there.
    table = look.word(monitoring + look.at.monitoring_lines)
    width = look.read(table, 1)[0]
    return look.read(table + 1 + width * unit if 2 <= width <= 5 else table + 2 * unit, 1)[0]


def _as_compiled(look: Look, address: int, running: bytes) -> bytes:
    """Undoes what specialisation, tracing and the JIT have written over the bytecode."""
    layout, at = look.layout, look.at
    executor, line, instruction = map(
        layout.numbers.get, ("ENTER_EXECUTOR", "INSTRUMENTED_LINE", "INSTRUMENTED_INSTRUCTION")
    )
    code, offset = bytearray(len(running)), 0
    while offset < len(running):
        number, argument = running[offset], running[offset + 1]
        if number == executor:
            executors = look.word(address + at.code_executors) + at.executors_items
            number, argument = look.read(
                look.word(executors + 8 * argument) + at.executor_opcode, 2
            )
        if number == line:
            number = _line_opcode(look, look.word(address + at.code_monitoring), offset // 2)
        if number == instruction:
            table = look.word(look.word(address + at.code_monitoring) + at.monitoring_opcodes)
            number = look.read(table + offset // 2, 1)[0]
        code[offset], code[offset + 1] = layout.plain[number], argument
        if (opcode := layout.opcodes.get(code[offset])) is None:
            return b""
        offset += 2 + 2 * opcode.caches
    return bytes(code)


def _contents(look: Look, address: int, header: dict[str, int], size: int) -> Contents | None:
    name = values.text(look, header["name"], _MAX_NAME)
    file = values.text(look, header["file"], _MAX_PATH)
    if name is None or file is None:
        return None
    variables = _names(look, header["variables"])
    if size > _MAX_BYTECODE:
        size = 0
    if look.minor >= 11:
        kinds = values.bytes_at(look, header["kinds"], len(variables))
        code = _as_compiled(look, address, look.read(address + look.at.code_bytes, size))
    else:
        cells, free = _names(look, header["cells"]), _names(look, header["free"])
        kinds = bytes(len(variables)) + _CELL * len(cells) + _FREE * len(free)
        variables += cells + free
        code = values.bytes_at(look, header["bytes"], size)
    constants = values.first_items(look, header["constants"], _MAX_ITEMS if code else 0)
    return Contents(
        name=name,
        qualified_name=values.text(look, header.get("qualified_name", 0), _MAX_NAME) or name,
        file=file,
        first_line=header["first_line"],
        flags=header["flags"],
        parameters=header["positional"] + header["keyword_only"],
        names=_names(look, header["names"]),
        constants=tuple(_constant(look, constant) for constant in constants),
        variables=variables,
        kinds=kinds,
        bytecode=code,
        line_table=values.bytes_at(look, header["lines"], _MAX_TABLE),
        handler_table=values.bytes_at(look, header.get("handlers", 0), len(code) * 4),
    )


def _load(look: Look, address: int, signature: tuple[int, ...]) -> LoadedCode | None:
    header = dict(zip(look.layout.code.names, signature, strict=True))
    if look.minor >= 11:
        start, size = address + look.at.code_bytes, 2 * header["units"]
    else:
        start, size = 0, look.signed(header["bytes"] + SIZE)
    if not 0 < size < 1 << 31 or (contents := _contents(look, address, header, size)) is None:
        return None
    packed = marshal.dumps((look.minor, *contents), 2)
    key = blake2b(packed, digest_size=16).digest()
    if (code := _shared.get(key)) is None:
        code = _shared[key] = Code(look.layout, contents)
    body = start + 2 * header.get("first_traceable", 0)
    loaded = LoadedCode(code, start, body, start + size, signature)
    runtime = look.runtime
    if len(runtime.codes) >= _MAX_CODES or runtime.code_bytes >= _MAX_CACHED_BYTES:
        runtime.codes.clear()
        runtime.code_bytes = 0
    # What `exec` compiles in a loop may get all the addresses of the one before. Only from 3.12
    # has it a serial number.
    if look.minor >= 12 or not code.file.startswith("<") or code.file.startswith("<frozen "):
        runtime.codes[address] = loaded
        runtime.code_bytes += len(packed)
    look.charge(len(packed) // 2 + len(contents.bytecode))  # For the decoding that will follow.
    return loaded


def code_at(look: Look, address: int) -> LoadedCode | None:
    if address in look.codes:
        return look.codes[address]
    signature = look.unpack(look.layout.code.shape, address)
    loaded = look.runtime.codes.get(address)
    if loaded is None or loaded.signature != signature:
        with look.on_reserve():
            is_code = look.type_of(address).kind == "code"
            loaded = _load(look, address, signature) if is_code else None
    look.codes[address] = loaded
    return loaded
