"""The variables that drive a `while` loop to its end, whatever else it computes or counts.

If they come back to values that they have had, the loop is going round in a circle.
"""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from hangwatch.cpython.code import Op
from hangwatch.cpython.digests import WHOLE_TEXT, combined
from hangwatch.cpython.flow import Flow, Shape
from hangwatch.cpython.heap import Callee, PyFrame
from hangwatch.cpython.model import Drivers
from hangwatch.cpython.origins import is_own
from hangwatch.cpython.scope import MAX_STATEMENTS, Resolver, effect_of_callee, scope_of
from hangwatch.cpython.statements import Statement, Step
from hangwatch.libraries.effects import NEXT_CALL
from hangwatch.libraries.rules import Effect

_MAX_TURNS = 1 << 62
_IMMUTABLE = frozenset({"NoneType", "bool", "int", "float", "str", "bytes"})
_NO_LIMIT = (-1, math.inf)
_CONTAINERS = frozenset({"list", "dict", "set", "collections.deque"})


def _read_by(statements: Iterable[Statement]) -> set[str]:
    return {path.name for each in statements for path in each.paths}


def _assigned_by(statements: Iterable[Statement]) -> set[str]:
    return {each.target.name for each in statements if each.target}


def _inputs(shape: Shape, statement: Statement, mutable: Collection[str] = ()) -> list[Statement]:
    """Those that may have set what it reads. Whatever names a container may change it."""
    names = _read_by([statement])
    shared = names.intersection(mutable)
    found = (s for s in shape.statements if _assigned_by([s]) & names or _read_by([s]) & shared)
    return [*found, statement.source or statement]


@functools.lru_cache(maxsize=1024)
def _deciding(flow: Flow, shape: Shape, mutable: frozenset[str]) -> tuple[Statement, ...]:
    """The exit tests, and all that bears on their outcome."""
    found = list(shape.tests)
    for statement in found:
        earlier = (*_inputs(shape, statement, mutable), *flow.conditions_of(statement, shape))
        found += [each for each in dict.fromkeys(earlier) if each not in found]
    return tuple(found)


def _upstream(
    inputs: Mapping[Statement, set[Statement]], statements: Iterable[Statement]
) -> set[Statement]:
    found = set(pending := list(statements))
    for statement in pending:
        pending += (new := inputs[statement] - found)
        found |= new
    return found


@functools.lru_cache(maxsize=1024)
def _cursors(shape: Shape) -> dict[Statement, set[str]]:
    """For each call that an exit test depends on, its arguments that come from its last result.

    A call that returns nothing else is a state machine's step, whose work does not show.
    """
    inputs = {each: {*_inputs(shape, each)} & {*shape.statements} for each in shape.statements}
    calls = (each for each in _upstream(inputs, shape.tests) if Op.CALL in each.ops)
    setting = [each for each in shape.statements if each.target and not each.target.steps]
    results = {each: _upstream(inputs, [each]) for each in setting}
    fed = {c: _assigned_by(s for s in setting if c in results[s]) & _read_by([c]) for c in calls}
    answers = {call: _assigned_by(s for s in setting if s.source is call) for call in fed}
    return {call: names for call, names in fed.items() if names and answers[call] - names}


@functools.lru_cache(maxsize=1024)
def _carries_on(shape: Shape, deciding: tuple[Statement, ...], mutable: frozenset[str]) -> bool:
    """Whether a turn works on what the last one left. Otherwise an exception is meant to end it."""
    known = {*deciding}
    inputs = {each: {*_inputs(shape, each, mutable)[:-1]} & known for each in deciding}
    return any(each in _upstream(inputs, inputs[each]) for each in deciding)


def _tallied(statement: Statement) -> str | None:
    """The local variable in `n += 1` or in `items.append(item)`."""
    if not statement.paths or (first := statement.paths[0]).scope is not Op.LOCAL:
        return None
    is_a_step = statement.paths == [statement.target] and not (first.steps or statement.calls)
    appends = first.steps == (Step("append"),) and statement.end is Op.POP
    return first.name if (is_a_step and statement.numbers == [1]) or appends else None


class DriverReader:
    """For one frame."""

    def __init__(self, resolver: Resolver, frame: PyFrame) -> None:
        self._resolver, self._heap, self._frame = resolver, resolver.heap, frame
        self._flow, self._scope = resolver.flow(frame.code), scope_of(frame)

    def read(self, shape: Shape) -> Drivers | None:
        if shape.iteration is not None or not shape.tests or len(shape.statements) > MAX_STATEMENTS:
            return None
        return self._closed(shape) or self._cursor(shape)

    def _is_private(self, name: str, *, is_assigned: bool) -> bool:
        """Whether only the frame's own statements can change it, and a digest shows all of it."""
        heap, code, value = self._heap, self._frame.code, self._frame.locals.get(name)
        if not value or code.variables.index(name) in code.cells:
            return False
        if (kind := heap.type_name(value)) in _IMMUTABLE:
            return not is_assigned or (heap.length(value) or 0) <= WHOLE_TEXT
        is_unshared = kind == "tuple" or (kind in _CONTAINERS and heap.references(value) == 1)
        return is_unshared and heap.digest(value, 1).is_whole

    def _is_arithmetic(self, statement: Statement) -> bool:
        """Whether it uses only local variables, and built-in functions that have no effect."""
        if statement.end is Op.FOR_ITER or statement.ops & {Op.FUNCTION, Op.YIELD, Op.IMPORT}:
            return False
        outer = (path for path in statement.paths if path.scope is not Op.LOCAL)
        callees = (self._resolver.find(path, self._scope).callee for path in outer)
        are_built_in = all(callee and not callee.code and not callee.receiver for callee in callees)
        return are_built_in and self._resolver.effects(statement, self._scope) <= {Effect.PURE}

    def _closed(self, shape: Shape) -> Drivers | None:
        heap, values = self._heap, self._frame.locals
        outermost, *inner = self._flow.loops_at(self._frame.offset)
        if shape is not outermost or shape.has_handlers:
            return None
        if not all(map(self._is_arithmetic, shape.tests)):
            return None
        # Whoever takes a generator's items can leave it at any time.
        if any(Op.YIELD in statement.ops for statement in shape.statements):
            return None
        named = _read_by(shape.statements) & values.keys()
        mutable = frozenset(name for name in named if heap.type_name(values[name]) in _CONTAINERS)
        deciding = _deciding(self._flow, shape, mutable)
        names, assigned = sorted(_read_by(deciding) & named), _assigned_by(deciding)
        if not (assigned and _carries_on(shape, deciding, mutable)):
            return None
        if not all(self._is_private(n, is_assigned=n in assigned) for n in names):
            return None
        if not all(map(self._is_arithmetic, deciding)):
            return None
        if self._may_end_by_raising(shape, assigned | mutable):
            return None
        digest = combined([*(heap.digest(values[n], 1).value for n in names), *self._given(shape)])
        if (turns := self._turns(shape)) is not None:
            return Drivers(digest=digest, turns=turns)
        if not inner:
            return Drivers(digest=digest, offset=self._frame.offset)
        iterator = heap.iterators(self._frame).get(inner[0].iteration or -1, 0)
        advance = heap.advance(iterator) if iterator else None
        return Drivers(digest=digest, offset=inner[0].start, advance=advance)

    def _given(self, shape: Shape) -> Iterator[int]:
        """The variables that it does not set, which tell one run of the loop from another."""
        assigned, heap = _assigned_by(shape.statements), self._heap
        for name, value in self._frame.locals.items():
            if value and name not in assigned:
                yield heap.digest(value, 0).value if heap.type_name(value) in _IMMUTABLE else value

    def _may_raise_its_end(self, callee: Callee) -> bool:
        if callee.code and is_own(callee):
            return any(s.end is Op.RAISE for s in self._resolver.flow(callee.code).statements)
        return callee.name == NEXT_CALL or effect_of_callee(callee) is Effect.TAKES

    def _may_end_by_raising(self, shape: Shape, changing: set[str]) -> bool:
        """Whether it has a limit that may be switched off, or a call that may raise to end it."""
        heap, values = self._heap, self._frame.locals
        if any(changing.isdisjoint(_read_by([test])) for test in shape.tests):
            return True
        bounds = (values[name] for name in _read_by(shape.tests) if values.get(name))
        if any(heap.type_name(v) == "NoneType" or heap.number(v) in _NO_LIMIT for v in bounds):
            return True
        callees = (c for s in shape.statements for c in self._resolver.callees(s, self._scope))
        return any(map(self._may_raise_its_end, callees))

    def _turns(self, shape: Shape) -> int | None:
        """A count that starts afresh with the loop, and that one turn raises once at most."""
        flow, heap, code = self._flow, self._heap, self._frame.code
        shared = [code.variables[slot] for slot in code.cells]
        for statement in flow.outside_inner_loops(shape):
            if (name := _tallied(statement)) is None or name in (*code.arguments, *shared):
                continue
            others = [each for each in flow.statements if each is not statement]
            starts = (each for each in others if name in _assigned_by([each]))
            if any(each in shape.statements or _read_by([each.source or each]) for each in starts):
                continue
            value = self._frame.locals.get(name, 0)
            if statement.target and isinstance(count := heap.number(value), int):
                return count if abs(count) < _MAX_TURNS else None
            in_loop = _read_by(each for each in others if each in shape.statements)
            if heap.type_name(value) == "list" and name not in in_loop:
                return heap.length(value) if heap.references(value) == 1 else None
        return None

    def _cursor(self, shape: Shape) -> Drivers | None:
        """Text that a call is given back from its own last answer, as a page's token is."""
        heap, values, names = self._heap, self._frame.locals, set[str]()
        for call, fed in _cursors(shape).items():
            if Effect.HIDDEN in self._resolver.effects(call, self._scope):
                names |= fed
        fed_back = [values.get(name, 0) for name in sorted(names)]
        if not any(heap.type_name(value) in ("str", "NoneType") for value in fed_back):
            return None
        # The rest may say where it stands too, but a reply's object differs in its timings.
        plain = (value for value in fed_back if heap.native_type(value) != "object")
        return Drivers(digest=combined(heap.digest(value, 1).value for value in plain))
