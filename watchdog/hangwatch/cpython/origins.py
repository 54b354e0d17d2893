"""Where each variable that a loop assigns gets its value: from data, a counter or a clock."""

import enum
from collections.abc import Iterable, Mapping, Sequence

from hangwatch.cpython.code import Op
from hangwatch.cpython.flow import Shape
from hangwatch.cpython.heap import Callee, PyFrame
from hangwatch.cpython.scope import MAX_STATEMENTS, Resolver, scope_of
from hangwatch.cpython.statements import Path, Statement
from hangwatch.libraries.effects import COUNTING_ITERATORS, POPPING_CALLS
from hangwatch.libraries.matching import is_installed
from hangwatch.libraries.rules import Effect

_BRINGS_DATA = {Effect.ASKS, Effect.HIDDEN}
_CHANGES_BY_ITSELF = {Effect.CLOCK, Effect.RANDOM}


class Origin(enum.IntEnum):
    """Where a variable that a loop assigns gets its value. Of several, the highest holds."""

    OTHER = enum.auto()
    COPY = enum.auto()  # It is worked out from data.
    COUNTED = enum.auto()  # It is worked out from a counter.
    COUNTER = enum.auto()
    CLOCK = enum.auto()  # Or a random number, or the length of a sleep.
    RECEIVED = enum.auto()
    TAKEN = enum.auto()


DATA = (Origin.COPY, Origin.RECEIVED, Origin.TAKEN)


def is_own(callee: Callee) -> bool:
    return callee.code is not None and not is_installed(callee.code.file)


class Origins:
    """For the loops that one frame is in. `takers` are the statements that take the next item,
    and `indexes` the variables in which `enumerate` numbers them."""

    def __init__(
        self,
        resolver: Resolver,
        frame: PyFrame,
        shapes: Sequence[Shape],
        iterators: Mapping[int, int],
    ) -> None:
        self._resolver, self._heap, self._iterators = resolver, resolver.heap, iterators
        self._flow, self._scope = resolver.flow(frame.code), scope_of(frame)
        self._origins: dict[Path, Origin] = {}
        self.takers: set[Statement] = set()
        self.indexes: set[Path] = set()
        statements = shapes[0].statements if shapes else ()
        assignments = [s for s in statements if s.target]
        # A variable may be worked out from one that is assigned further down.
        direct = {s: self._direct_origin(s) for s in assignments}
        for statement in assignments * 2:
            assert statement.target is not None
            origin = direct[statement] or self._derived_origin(statement)
            self._origins[statement.target] = max(
                origin, self._origins.get(statement.target, origin)
            )
        self._discount_pauses(statements)
        for taker in (each for each in self.takers if each.end is Op.FOR_ITER):
            targets = [s.target for s in assignments if s.source is taker and s.target]
            iterator = iterators.get(self._flow.offset_of(taker), 0)
            if len(targets) > 1 and self._heap.type_name(iterator) == "enumerate":
                self.indexes.add(targets[0])

    def of(self, path: Path) -> Origin | None:
        """None for what the loop does not assign."""
        if path in self._origins:
            return self._origins[path]
        return max(
            (o for target, o in self._origins.items() if path.is_within(target)), default=None
        )

    def _direct_origin(self, assignment: Statement) -> Origin | None:
        source = assignment.source or assignment
        if source.end is Op.FOR_ITER:
            origin: Origin | None = self._origin_of_items(
                self._iterators.get(self._flow.offset_of(source), 0)
            )
        else:
            origin = self._origin_of_value(source)
        if origin is Origin.TAKEN:
            self.takers.add(source)
        return origin

    def _origin_of_value(self, source: Statement) -> Origin | None:
        if Op.CALL not in source.ops and Op.YIELD in source.ops:
            return Origin.TAKEN
        callees = list(self._resolver.callees(source, self._scope))
        # Making an object receives nothing, whatever its constructor does.
        calls = [callee for callee in callees if not callee.name.startswith("type:")]
        effects = set[Effect]().union(*map(self._resolver.effects_of_call, calls))
        if Effect.TAKES in effects or any(callee.name in POPPING_CALLS for callee in calls):
            return Origin.TAKEN
        # The user's own function may be a step of the work, unless it only tells the time.
        is_a_step = any(map(is_own, calls)) and effects - {Effect.PURE} != {Effect.CLOCK}
        if effects & _BRINGS_DATA or is_a_step:
            return Origin.RECEIVED
        if effects & _CHANGES_BY_ITSELF or Origin.CLOCK in map(self.of, source.paths):
            return Origin.CLOCK
        is_unknown = Op.CALL in source.ops and (source.methods or not callees)
        if is_unknown and self._resolver.effects(source, self._scope) & _BRINGS_DATA:
            return Origin.RECEIVED
        return None

    def _origin_of_items(self, iterator: int) -> Origin:
        heap = self._heap
        inner = heap.wrapped(iterator) if iterator else 0
        # A finite iterator's own position says more than its items.
        if not inner or heap.left(iterator) is not None:
            return Origin.COUNTED
        if heap.type_name(inner) in COUNTING_ITERATORS:
            return Origin.COUNTER
        for frame in heap.generator_frames(inner)[-1:]:
            statements, scope = self._resolver.flow(frame.code).statements, scope_of(frame)
            effects = (self._resolver.effects(each, scope) for each in statements)
            is_closed = 0 < len(statements) <= MAX_STATEMENTS and not any(
                found & {*_BRINGS_DATA, Effect.TAKES} for found in effects
            )
            if is_closed and all(each.end is not Op.FOR_ITER for each in statements):
                return Origin.COUNTER
        return Origin.TAKEN

    def _derived_origin(self, assignment: Statement) -> Origin:
        source = assignment.source or assignment
        inputs = {self.of(path) for path in source.paths if path != assignment.target}
        if Origin.CLOCK in inputs:
            return Origin.CLOCK
        if assignment.target in source.paths:
            return Origin.COUNTER if inputs == inputs & {None, Origin.OTHER} else Origin.COUNTED
        if inputs & {Origin.COUNTER, Origin.COUNTED}:
            return Origin.COUNTED
        return Origin.COPY if inputs.intersection(DATA) else Origin.OTHER

    def _discount_pauses(self, statements: Iterable[Statement]) -> None:
        """How long to sleep is no data, whoever has worked it out."""
        for statement in statements:
            slept_on = [p for p in statement.paths if self._origins.get(p) is Origin.RECEIVED]
            if slept_on and statement.end is Op.POP:
                effects = self._resolver.effects(statement, self._scope)
                if effects - {Effect.PURE, Effect.RANDOM} == {Effect.YIELDS}:
                    self._origins.update(dict.fromkeys(slept_on, Origin.CLOCK))
