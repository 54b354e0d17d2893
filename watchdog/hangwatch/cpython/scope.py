"""Follows a statement's paths to objects in a live process, and says what its calls do."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hangwatch.cpython.code import Code, Op
from hangwatch.cpython.digests import WHOLE_TEXT
from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.flow import Flow, flow_of
from hangwatch.cpython.heap import Callee, Heap, PyFrame
from hangwatch.cpython.statements import Path, Statement
from hangwatch.libraries.effects import (
    SHARED_MEMORY,
    effect_of_method,
    effect_of_native,
    effect_of_python,
    makes_plain_value,
)
from hangwatch.libraries.rules import Effect

MAX_CPU_SECONDS = 1.0
MAX_CALL_DEPTH = 3
MAX_STATEMENTS = 120
_MAX_GIVEN = 8
_VALUE_DEPTH = 3
_RECEIVER_DEPTH = 2


class Scope(NamedTuple):
    """A function that is not running has no locals yet. Then its `code` is set, and each of its
    arguments may be any of the values `given`."""

    locals: Mapping[str, int]
    globals: int
    builtins: int
    namespace: int = 0
    code: Code | None = None
    given: tuple[int, ...] = ()


def scope_of(frame: PyFrame) -> Scope:
    return Scope(frame.locals, frame.globals, frame.builtins, frame.namespace)


class Found(NamedTuple):
    """Where a path leads. If `missing` names a step that failed, `value` is how far it got.

    `owner` is the object of which `value` is an attribute, and `callee` is set for a callable.
    """

    value: int = 0
    owner: int = 0
    missing: str | int | None = None
    callee: Callee | None = None
    is_property: bool = False


def effect_of_callee(callee: Callee) -> Effect | None:
    """By the rules alone."""
    code = callee.code
    return effect_of_python(code.file, code.name) if code else effect_of_native(callee.name)


def _values(found: Iterable[Found]) -> tuple[int, ...]:
    values = (each.value for each in found if each.value and not each.callee)
    return tuple(dict.fromkeys(values))[:_MAX_GIVEN]


def _drops_a_coroutine(statement: Statement, callee: Callee | None) -> bool:
    """One that is never awaited does not run."""
    is_dropped = statement.end is Op.POP and statement.calls == 1 and Op.YIELD not in statement.ops
    is_coroutine = callee is not None and callee.code is not None and callee.code.is_coroutine
    return is_dropped and is_coroutine and not statement.methods


class Resolver:
    """For one look at one process. `opaque` remembers, across looks, the functions that call
    something of which nothing is known."""

    def __init__(self, heap: Heap, opaque: set[Code]) -> None:
        self.heap, self._opaque = heap, opaque
        self._deadline = time.thread_time() + MAX_CPU_SECONDS

    def flow(self, code: Code) -> Flow:
        """The budget of reads does not bound the work on a job's bytecode, so this does."""
        if time.thread_time() > self._deadline:
            raise Exhausted("its code takes too long to follow")
        return flow_of(code)

    def _variable(self, path: Path, scope: Scope) -> int:
        if path.scope is Op.LOCAL:
            return scope.locals.get(path.name, 0)
        spaces = (scope.namespace if path.scope is Op.NAME else 0, scope.globals, scope.builtins)
        return next(filter(None, (self.heap.item(at, path.name) for at in spaces if at)), 0)

    def find(self, path: Path, scope: Scope) -> Found:
        heap, value, owner = self.heap, self._variable(path, scope), 0
        if not value:
            return Found(missing=path.steps[-1].key if path.steps else path.name)
        for key, is_item in path.steps:
            inner = heap.item(value, key) if is_item else heap.attribute(value, str(key))
            if not (inner or is_item) and (inner := heap.class_attribute(value, str(key))):
                if callee := heap.callee(inner):
                    bound = callee._replace(receiver=value)
                    return Found(inner, value, None, bound, heap.type_name(inner) == "property")
                if heap.type_name(inner).endswith("_descriptor"):
                    inner = 0
            if not inner:
                return Found(value, owner, path.steps[-1].key)
            value, owner = inner, value
        return Found(value, owner, None, heap.callee(value))

    def _candidates(self, path: Path, scope: Scope) -> list[Found]:
        """Where it leads, or could lead if it starts at an argument that has no value yet."""
        is_argument = scope.code and path.scope is Op.LOCAL and path.name in scope.code.arguments
        if is_argument and path.name not in scope.locals:
            tried = (self.find(path, scope._replace(locals={path.name: v})) for v in scope.given)
            if found := [each for each in tried if each.missing is None]:
                return found
        return [self.find(path, scope)]

    def _will_be_plain(self, path: Path, scope: Scope) -> bool:
        """Whether it is a method of a local that is only ever given a literal, text or a match."""
        if not scope.code or path.name in scope.code.arguments or len(path.steps) != 1:
            return False
        local, statements = path._replace(steps=()), self.flow(scope.code).statements
        made = [each for each in statements if each.target == local]
        return bool(made) and all(self._makes_plain_value(each, scope) for each in made)

    def _makes_plain_value(self, statement: Statement, scope: Scope) -> bool:
        if statement.methods or Op.SUBSCRIPT in statement.ops:
            return False
        if not statement.paths:
            return Op.BUILD in statement.ops and not statement.calls
        callee = self.find(statement.paths[0], scope).callee
        if callee is None:
            return False
        name = f"{callee.code.file}:{callee.name}" if callee.code else callee.name
        return makes_plain_value(name)

    def callees(self, statement: Statement, scope: Scope) -> Iterator[Callee]:
        found = [self.find(path, scope) for path in statement.paths]
        given = _values(found)
        for each in found:
            if each.callee and (Op.CALL in statement.ops or each.is_property):
                yield each.callee._replace(given=given)

    def scope_of(self, callee: Callee) -> Scope:
        first = callee.code.arguments[:1] if callee.code and callee.receiver else ()
        known = {**callee.closure, **dict.fromkeys(first, callee.receiver)}
        return Scope(known, callee.globals, callee.builtins, code=callee.code, given=callee.given)

    def effects_of_call(
        self, callee: Callee, touched: list[int] | None = None, depth: int = 0
    ) -> set[Effect]:
        """`touched` collects digests of the values that the call may change."""
        code, effect = callee.code, effect_of_callee(callee)
        if code and effect is None:
            if code not in self._opaque and depth < MAX_CALL_DEPTH:
                statements = self.flow(code).statements
                if 0 < len(statements) <= MAX_STATEMENTS:
                    inner = self._of_body(statements, self.scope_of(callee), touched, depth + 1)
                    if Effect.HIDDEN not in inner:
                        return inner or {Effect.PURE}
                if depth == 0:
                    self._opaque.add(code)
                    self.heap.do_not_recall()
            effect = Effect.HIDDEN
        effects = {effect or Effect.HIDDEN}
        if touched is not None and callee.receiver and effect is not Effect.PRINTS:
            is_plain = effect is Effect.PURE
            digest = self.heap.digest(
                callee.receiver, _VALUE_DEPTH if is_plain else _RECEIVER_DEPTH
            )
            touched.append(digest.value)
            effects |= {Effect.HIDDEN} if is_plain and not digest.is_whole else set()
        return effects

    def _of_body(
        self, statements: Iterable[Statement], scope: Scope, touched: list[int] | None, depth: int
    ) -> set[Effect]:
        effects: set[Effect] = set()
        for statement in statements:
            effects |= self.effects(statement, scope, touched, depth)
            if Effect.HIDDEN in effects:
                break
        return effects

    def effects(
        self, statement: Statement, scope: Scope, touched: list[int] | None = None, depth: int = 0
    ) -> set[Effect]:
        """With `touched`, a value that cannot be read whole is a hidden effect too."""
        calls = Op.CALL in statement.ops
        effects = {effect_of_method(name) for name in statement.methods if calls}
        operands: list[Found] = []
        # A comprehension is a call too, and has a frame of its own while it runs.
        named = len(statement.methods) + (Op.FUNCTION in statement.ops)
        candidates = [(path, self._candidates(path, scope)) for path in statement.paths]
        if candidates and _drops_a_coroutine(statement, candidates[0][1][0].callee):
            return {Effect.PURE}
        given = _values(each for _, several in candidates for each in several)
        for path, several in candidates:
            if called := [f for f in several if f.callee and (calls or f.is_property)]:
                for callee in filter(None, (each.callee for each in called)):
                    effects |= self.effects_of_call(callee._replace(given=given), touched, depth)
                named += not called[0].is_property
                continue
            found = several[0]
            if found.value and self.heap.native_type(found.value) in SHARED_MEMORY:
                is_written = statement.target is not None and statement.target.name == path.name
                effects.add(Effect.HIDDEN if is_written else Effect.ASKS)
                named += found.missing is not None
                continue
            if calls and path.steps and isinstance(found.missing, str):
                is_plain = self._will_be_plain(path, scope)
                effects.add(effect_of_method(found.missing, is_plain=is_plain))
                named += 1
            elif calls and found.value and self.heap.class_attribute(found.value, "__call__"):
                effects.add(Effect.HIDDEN)
            operands += [found] if found.value else []
        if statement.calls > named or (calls and not effects):
            effects.add(Effect.HIDDEN)  # What it calls is an argument, or an item of something.
        if touched is not None:
            # What is only printed, slept on or asked about holds no state of the loop's.
            is_changeable = effects <= {Effect.PURE}
            for found in operands:
                digest = self.heap.digest(found.value, _VALUE_DEPTH)
                touched.append(digest.value)
                effects |= {Effect.HIDDEN} if is_changeable and not digest.is_whole else set()
            if statement.target and (stored := self.find(statement.target, scope).value):
                touched.append(self.heap.digest(stored, _RECEIVER_DEPTH).value)
                is_text = self.heap.native_type(stored) in ("str", "bytes")
                if is_changeable and is_text and (self.heap.length(stored) or 0) > WHOLE_TEXT:
                    effects.add(Effect.HIDDEN)  # It may be rewritten in the middle.
        return effects
