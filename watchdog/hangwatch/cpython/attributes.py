"""The attributes that instances, modules and classes hold. No descriptor is followed."""

from hangwatch.cpython import dicts, values
from hangwatch.cpython.layout import ABSENT, SIZE
from hangwatch.cpython.look import Look, TypeInfo

_INLINE_VALUES, _MANAGED_DICT = 1 << 2, 1 << 4
_DICT_BEFORE, _VALUES_BEFORE = 24, 32
_MAX_MRO, _MAX_STATIC_DICTS = 64, 512
_DRIFT, _STATIC_TYPES_BYTES = 16 << 10, 16 << 10


def own_table(look: Look, address: int, info: TypeInfo) -> dicts.Table:
    if look.minor < 11 or not info.flags & _MANAGED_DICT:
        offset = info.dict_offset
        if offset < 0:  # It follows the items of an int or a tuple.
            offset += info.size + abs(look.signed(address + SIZE)) * info.item_size + 7 & -8
        return dicts.table_of(look, look.word(address + offset)) if offset else (0, 0)
    managed = look.word(address - _DICT_BEFORE)
    if look.minor == 12 and managed & 1:
        inline = managed + 1
    elif managed:
        return dicts.table_of(look, managed)
    elif look.minor == 11:
        inline = look.word(address - _VALUES_BEFORE)
    elif look.minor >= 13 and info.flags & _INLINE_VALUES:
        is_valid = look.read(address + info.size + look.at.values_valid, 1)[0]
        inline = address + info.size if is_valid else 0
    else:
        inline = 0
    if not inline:
        return 0, 0
    return look.word(info.address + look.at.type_shared_keys), inline + look.at.values_items


def _static_dict(look: Look, kind: int) -> int:
    """From 3.12 the interpreter holds builtin types' dicts, in a place that varies by release."""
    known = look.runtime.static_dicts
    if kind not in known:
        with look.on_reserve():
            start = look.main_interpreter() + look.at.interp_static_types - _DRIFT
            area = look.read(start, 2 * _DRIFT + _STATIC_TYPES_BYTES)
            found, at = 0, -1
            while not found and (at := area.find(kind.to_bytes(8, "little"), at + 1)) >= 0:
                candidate = look.word(start + at + look.at.static_type_dict)
                found = candidate if dicts.get(look, candidate, "__doc__") else 0
        if len(known) >= _MAX_STATIC_DICTS:
            known.clear()
        known[kind] = found
    return known[kind]


def in_mro(look: Look, kind: int, name: str) -> int:
    for base in values.first_items(look, look.word(kind + look.at.type_mro), _MAX_MRO):
        table = look.word(base + look.at.type_dict)
        if not table and look.at.interp_static_types != ABSENT and look.type_at(base).name:
            table = _static_dict(look, base)
        if found := dicts.get(look, table, name):
            return found
    return 0


def attribute(look: Look, address: int, name: str) -> int:
    info = look.type_of(address)
    if info.kind == "type":
        return in_mro(look, address, name)
    if name in info.slots:
        return look.word(address + info.slots[name])
    return dicts.find(look, own_table(look, address, info), name)


def module(look: Look, name: str) -> int:
    return dicts.get(look, look.word(look.main_interpreter() + look.at.interp_modules), name)
