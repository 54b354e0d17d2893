"""What the reader says of objects in real interpreters."""

import re

import pytest

from hangwatch.cpython.digests import keyed
from hangwatch.cpython.errors import Exhausted

DEFINITIONS = """
    import collections, ctypes, datetime, functools, itertools, queue, types
    from collections import deque

    class Plain:
        shared = object()
        def __init__(self, **attributes):
            for name, value in attributes.items():
                setattr(self, name, value)
        def method(self): pass
        @staticmethod
        def static(): pass
        @classmethod
        def of_class(cls): pass
        @property
        def getter(self): pass

    class Child(Plain): pass
    class Slotted(Plain): __slots__ = ("a", "unset")
    class MoreSlots(Slotted): __slots__ = ("b",)
    class List(Plain, list): pass
    class Tuple(tuple): pass
    class Int(int): pass
    class Text(str): pass
    class Naïve: pass

    def marked(value, a):
        value.a = a
        return value

    def opened(value):
        vars(value)
        return value

    def counting(start):
        for number in range(start, 100):
            yield number

    def idling():
        for _ in itertools.repeat(None, 10):
            yield

    def cycle(last):
        items = []
        items += [items, last]
        return items

    def closing(secret):
        return lambda: secret

    def drained(size, left):
        items = dict.fromkeys(range(size))
        for key in range(size - left):
            del items[key]
        return items

    HUGE = 200_000
"""


@pytest.fixture(scope="module")
def subject(subject):
    subject.run(DEFINITIONS)
    return subject


def answers(subject, question, expected, *arguments):
    return {expression: subject.ask(question, expression, *arguments) for expression in expected}


def test_types(subject):
    expected = {
        "Child()": "object",
        "Naïve()": "object",
        "List()": "list",
        "Plain": "type",
        "sys": "module",
        "gate": "_thread.lock",
        "deque()": "collections.deque",
        "queue.SimpleQueue()": "_queue.SimpleQueue",
        "ctypes.c_int()": "_ctypes._SimpleCData",
    }
    assert answers(subject, "native_type", expected) == expected
    assert subject.ask("type_name", "Naïve()") == "Naïve"
    with subject.open() as heap:
        assert [heap.type_name(address) for address in (0, 8, -8, 1 << 63)] == [""] * 4


def test_numbers_text_and_lengths(subject):
    numbers = {text: eval(text) for text in ("0", "-7", "2**30", "-2**70", "True", "False", "1.5")}
    numbers |= {"Int(5)": 5, "2**999": None, "'1'": None}
    assert answers(subject, "number", numbers) == numbers
    texts = {repr(text): text for text in ("", "abcd", "é", "a🙂")}
    texts |= {"'abcdef'": "abcd…", "'ĀĂĄĆĈ'": "ĀĂĄĆ…", "Text('sub')": "sub", "b'x'": None}
    assert answers(subject, "text", texts, 4) == texts
    kinds = ("list", "tuple", "dict.fromkeys", "set", "frozenset", "deque", "bytes")
    lengths = {f"{kind}(range(3))": 3 for kind in kinds} | {"'é🙂'": 2, "5": None}
    assert answers(subject, "length", lengths) == lengths


def test_items(subject):
    keys = ["", "a", "exactly8", "é", "Ā", "🙂", "long" * 80, 0, -1, -2, 2**61, -(2**40)]
    subject.run(f"table = {{f'name{{n}}': n for n in range(70_000)}}; keys = {keys}")
    subject.run("table.update((key, n) for n, key in enumerate(keys)); del table['name7']")
    table, items = subject.address("table"), subject.address("[1, (2, 3)]")
    with subject.open(reads=300) as heap:
        assert [heap.number(heap.item(table, key)) for key in keys] == list(range(len(keys)))
        assert heap.number(heap.item(table, "name69999")) == 69_999
        assert [heap.item(table, key) for key in ("name7", "absent", 99)] == [0, 0, 0]
        assert heap.number(heap.item(heap.item(items, -1), 0)) == 2
        assert [heap.item(items, key) for key in (2, -3, "a")] == [0, 0, 0]


def test_attributes(subject):
    holders = [
        "Plain(z=0, a=7)",
        "Child(a=7)",
        "opened(Child(a=7))",
        "Child(**{f'n{n}': n for n in range(99)}, a=7)",
        "MoreSlots(a=7, b=1, c=2)",
        "List(a=7)",
        "marked(Tuple((1, 2, 3)), 7)",
        "marked(Int(2**70), 7)",
        "marked(types.ModuleType('m'), 7)",
        "marked(lambda: 0, 7)",
        "type('Derived', (type('Base', (), {'a': 7}),), {})",
    ]
    seven = subject.address("7")
    assert answers(subject, "attribute", holders, "a") == dict.fromkeys(holders, seven)
    assert subject.ask("attribute", "MoreSlots(c=7)", "c") == seven
    for name in ("unset", "shared", "getter", "absent"):
        assert subject.ask("attribute", "MoreSlots(a=1)", name) == 0
    assert subject.ask("class_attribute", "Child()", "shared") == subject.address("Plain.shared")
    assert subject.ask("class_attribute", "List()", "append") == subject.address("list.append")
    assert subject.ask("class_attribute", "Child()", "absent") == 0


def test_callees(subject):
    expected = {
        "keep": ("keep", True),
        "Plain().method": ("method", True),
        "vars(Plain)['static']": ("static", True),
        "vars(Plain)['of_class']": ("of_class", True),
        "Plain.getter": ("getter", True),
        "functools.partial(Plain().method)": ("method", True),
        "Child": ("type:Child", True),
        "dict": ("type:dict", False),
        "len": ("builtins.len", False),
        "time.monotonic": ("time.monotonic", False),
        "list.append": ("list.append", False),
        "List().append": ("list.append", False),
        "[].__len__": ("list.__len__", False),
        "gate.acquire": ("_thread.lock.acquire", False),
        "datetime.datetime.now": ("datetime.datetime.now", False),
    }
    found = answers(subject, "callee", expected)
    assert {key: (each.name, bool(each.code)) for key, each in found.items()} == expected
    assert found["gate.acquire"].receiver == subject.address("gate")
    assert found["keep"].globals == subject.address("globals()")
    assert found["keep"].builtins == subject.address("vars(__builtins__)")
    assert subject.ask("callee", "(one := Plain()).method").receiver == subject.address("one")
    assert subject.ask("callee", "closing(gate)").closure == {"secret": subject.address("gate")}
    assert subject.ask("callee", "5") is None
    assert subject.ask("class_attribute", "datetime.datetime.now()", "timestamp")


def test_items_left(subject):
    four = "dict.fromkeys('abcd')"
    finite = [
        *("range(4)", "range(9, 1, -2)", "range(2**70, 2**70 + 4)", "reversed(range(4))"),
        *("[0] * 4", "(0,) * 4", "'abcd'", "'ĀĂĄĆ'", "b'abcd'", "set('abcd')", "deque('abcd')"),
        *(four, f"{four}.items()", f"{four}.values()", f"reversed({four})"),
        *("reversed([0] * 4)", "reversed('abcd')", "reversed(deque('abcd'))"),
        *("itertools.islice(itertools.count(), 1, 11, 3)", "itertools.islice('abcd', 9)"),
        *("enumerate(zip(itertools.count(), range(9), 'abcd'))", "map(str, filter(None, 'abcd'))"),
    ]
    expected = {f"advanced({iterable})": 3 for iterable in finite}
    expected |= {f"advanced({iterable}, 5)": 0 for iterable in finite}
    expected |= dict.fromkeys(["itertools.count()", "enumerate(counting(0))", "[]"])
    assert answers(subject, "left", expected) == expected
    nested = "enumerate(zip(itertools.count(), map(str, (inner := counting(0)))))"
    assert subject.ask("wrapped", nested) == subject.ask("wrapped", "inner")
    assert subject.ask("wrapped", "inner") == subject.address("inner")


def test_digests_follow_values_and_not_addresses(subject):
    whole = [
        *("N + 1000", "N + 2**999", "N + 0.5", "complex(0, N)", "'é' + str(N)", "bytes([N])"),
        *("'x' * 9999 + str(N)", "bytearray([N])", "[[N]]", "(0, N)", "{'a': N}", "{N: 0}"),
        *("{Plain(a=N), Plain(a=5), 'x'}", "deque([0] * 40 + [N])", "drained(900, N)"),
        *("Plain(a=[N], nan=float('nan'), lock=gate, f=len, m=sys)", "MoreSlots(a=N)", "List(a=N)"),
        *("types.SimpleNamespace(a=N)", "Plain(a=N).method", "closing(N).__closure__[0]"),
        *("cycle(N)", "advanced(counting(N))", "advanced(idling(), N)", "itertools.count(N)"),
        *("itertools.count(2**70 + N)", "advanced(enumerate(map(str, 'abc')), N)"),
        *("advanced(range(9), N)", "advanced(collections.OrderedDict(a=0, b=0, c=0), N)"),
        "[len, Plain, keep][N]",
    ]
    partial = [
        *("[0] * HUGE + [N]", "deque([0] * 1000 + [N])", "deque([N] + [0] * 1000)"),
        *("{**dict.fromkeys(range(999)), 0: N}", "set(range(N, 999))", "[[[[N] * N]]]"),
        *("bytearray(HUGE + N)", "Plain(a=[[0] * 64 for _ in range(64)], b=N)"),
        "[N, queue.SimpleQueue()]",
    ]
    for expression in whole + partial:
        first, again, other = (
            subject.ask("digest", re.sub(r"\bN\b", n, expression), 3) for n in "112"
        )
        assert first == again, expression
        assert first.value != other.value, expression
        assert first.is_whole == (expression in whole), expression


def test_digest_options(subject):
    def same(first, second, depth=2, **options):
        one, other = (subject.ask("digest", each, depth, **options) for each in (first, second))
        return one.value == other.value

    def blur(text):
        return re.sub(rb"\d+", b"0", text)

    assert same("['try 9', b'9']", "['try 10', b'10']", blur=blur)
    assert not same("['try']", "['done']", blur=blur)
    assert same("[1.5]", "[2.5]", floats=False)
    assert same("[1]", "[2]", depth=0)
    assert not same("[1]", "[1, 1]", depth=0)
    assert not subject.ask("digest", "Plain(a=1)", 0).is_whole
    assert not same("1", "True")
    assert keyed(b"a") == keyed(b"a") != keyed(b"b") < 1 << 63


def test_huge_containers_take_few_reads(subject):
    for kind in ("list", "dict.fromkeys", "set", "deque"):
        address = subject.address(f"[{kind}(range(HUGE))] * HUGE")
        with subject.open(reads=400) as heap:
            assert not heap.digest(address, 9).is_whole


def test_the_budget_is_spent_and_renewed(subject):
    address = subject.address("[str(n) for n in range(64)]")
    with subject.open(reads=3) as heap:
        with pytest.raises(Exhausted):
            heap.digest(address, 1)
        with pytest.raises(Exhausted):
            heap.length(address)
        heap.allow(200)
        assert heap.digest(address, 1).is_whole
    with pytest.raises(Exhausted):
        heap.length(address)


def test_a_reused_address_is_noticed(subject):
    subject.run("import gc")
    for n in range(4):
        subject.run("made = function = None; gc.collect()")
        subject.run(f"made = type('Made{n}', (), {{}})(); function = eval('lambda: {n}.5')")
        made, function = subject.evaluate("id(made), id(function)")
        with subject.open() as heap:
            assert heap.type_name(made) == f"Made{n}"
            assert n + 0.5 in [each.operand for each in heap.callee(function).code.instructions]
