"""A function's loops and the tests that can end them, from its bytecode alone."""

import bisect
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hangwatch.cpython.code import Code, Op
from hangwatch.cpython.statements import Statement, split

MAX_NESTING = 6
_NO_NEXT = (Op.JUMP, Op.RETURN, Op.RAISE)


@dataclass(frozen=True, eq=False)
class Shape:
    """One loop. `iteration` is the offset of its FOR_ITER, if it is a `for`.

    `tests` decide whether it ends. `successes` are those that can leave it without raising, and
    has None for an exit that no test guards, such as a `break` after a call that did not raise.
    It `has_handlers` if there is a `try` or a `with` inside it.
    """

    start: int
    iteration: int | None
    statements: tuple[Statement, ...]
    tests: tuple[Statement, ...]
    successes: tuple[Statement | None, ...]
    has_handlers: bool

    def has_success_besides(self, test: Statement) -> bool:
        # The compiler repeats a `while`'s test at the end of its body.
        return any(
            other is None or (other.end, other.paths) != (test.end, test.paths)
            for other in self.successes
        )


def _reach(starts: Iterable[int], edges: Sequence[Sequence[int]], within: set[int]) -> set[int]:
    found = set(pending := [start for start in starts if start in within])
    for vertex in pending:
        for other in edges[vertex]:
            if other in within and other not in found:
                found.add(other)
                pending.append(other)
    return found


def _reversed(edges: Sequence[Sequence[int]]) -> list[list[int]]:
    before: list[list[int]] = [[] for _ in edges]
    for vertex, targets in enumerate(edges):
        for target in targets:
            before[target].append(vertex)
    return before


class Flow:
    """Vertices are the indexes of instructions."""

    def __init__(self, code: Code) -> None:
        self._instructions = instructions = code.instructions
        self.statements = split(instructions)
        self._offsets = [instruction.offset for instruction in instructions]
        self._firsts = [statement.first for statement in self.statements]
        self._ending = {statement.last: statement for statement in self.statements}
        self._jumps_back = any(i.target is not None and i.target <= i.offset for i in instructions)
        self._loops: dict[int, tuple[Shape, ...]] = {}
        self._once: dict[Shape, list[Statement]] = {}
        self._shapes: dict[frozenset[int], Shape] = {}

    def _indexes(self, offset: int | None) -> list[int]:
        if offset is None:
            return []
        index = bisect.bisect_left(self._offsets, offset)
        return [index] if index < len(self._offsets) else []

    @functools.cached_property
    def _normal(self) -> list[list[int]]:
        last = len(self._instructions) - 1
        return [
            self._indexes(each.target) + [index + 1] * (each.op not in _NO_NEXT and index < last)
            for index, each in enumerate(self._instructions)
        ]

    @functools.cached_property
    def _after(self) -> list[list[int]]:
        pairs = zip(self._normal, self._instructions, strict=True)
        return [normal + self._indexes(each.handler) for normal, each in pairs]

    @functools.cached_property
    def _before(self) -> list[list[int]]:
        # 3.9 leaves dead jumps behind, which would look like ways into a loop.
        live = _reach([0], self._after, set(range(len(self._instructions))))
        return _reversed([after if at in live else [] for at, after in enumerate(self._after)])

    @functools.cached_property
    def _can_go_on(self) -> set[int]:
        """Without raising: to a return, or round a `while`, which need never come to one."""
        ops = [each.op for each in self._instructions]
        goals = (
            at
            for at, targets in enumerate(self._normal)
            if ops[at] is Op.RETURN
            or any(to <= at and ops[to] is not Op.FOR_ITER for to in targets)
        )
        return _reach(goals, _reversed(self._normal), set(range(len(ops))))

    @functools.cached_property
    def raise_guards(self) -> list[Statement]:
        """The tests that decide between going on and raising."""
        tests = (statement for statement in self.statements if statement.end is Op.BRANCH)
        return [t for t in tests if len({a in self._can_go_on for a in self._normal[t.last]}) > 1]

    def statement_at(self, offset: int) -> Statement | None:
        if not self.statements or not (indexes := self._indexes(offset)):
            return None
        return self.statements[bisect.bisect_right(self._firsts, indexes[0]) - 1]

    def can_go_round(self, offset: int, statements: Iterable[Statement]) -> bool:
        """Whether a frame at `offset` can come back to it through these statements alone."""
        within = {at for each in statements for at in range(each.first, each.last + 1)}
        return any(
            at in _reach(self._normal[at], self._normal, within) for at in self._indexes(offset)
        )

    def outside_inner_loops(self, shape: Shape) -> list[Statement]:
        """For an outermost loop: the statements that run once in a turn at most."""
        if shape not in self._once:
            inner = {at for each in shape.statements for at in range(each.first, each.last + 1)}
            inner.difference_update(self._indexes(shape.start))
            self._once[shape] = [
                each
                for each in shape.statements
                if each.last not in _reach(self._after[each.last], self._after, inner)
            ]
        return self._once[shape]

    def conditions_of(self, statement: Statement, shape: Shape) -> list[Statement]:
        """The loop's statements that decide whether this one runs, or that are a part of it."""
        entry, own = self._indexes(shape.start), range(statement.first, statement.last + 1)
        body = {at for each in shape.statements for at in range(each.first, each.last + 1)}
        # Within one turn: what can come to the statement, and what can get past it.
        leading = _reach([statement.last], self._before, body - {*entry})
        avoiding = _reach(entry, self._before, body - {statement.last})

        def decides(test: Statement) -> bool:
            ways = [at for at in self._normal[test.last] if at in body]
            outcomes = {(at in leading, at in avoiding) for at in ways}
            # The jump back of a `while True` may land inside its first statement, past a NOP.
            return len(outcomes) > 1 or any(at in own[1:] and at > test.last for at in ways)

        def leaves_it_a_value(other: Statement) -> bool:  # As in `total = (part := f()) + 1`.
            is_before = other.last + 1 == statement.first
            return is_before and self._instructions[other.last - 1].op is Op.DUPLICATE

        return [each for each in shape.statements if decides(each) or leaves_it_a_value(each)]

    def offset_of(self, statement: Statement) -> int:
        return self._offsets[statement.last]

    def loops_at(self, offset: int) -> tuple[Shape, ...]:
        """Outermost first."""
        if not self._jumps_back:
            return ()
        if offset not in self._loops:
            self._loops[offset] = tuple(s for at in self._indexes(offset) for s in self._around(at))
        return self._loops[offset]

    def _around(self, index: int) -> Iterable[Shape]:
        """A loop is all that leads both from and to here. Without its entry, inner ones remain."""
        within = set(range(len(self._instructions)))
        for _ in range(MAX_NESTING):
            ahead = _reach(self._after[index], self._after, within)
            if index not in ahead:
                return
            body = _reach([index], self._before, ahead)
            entries = {at for at in body if not body.issuperset(self._before[at])} or {min(body)}
            if (key := frozenset(body)) not in self._shapes:
                self._shapes[key] = self._shape(body, min(entries))
            yield self._shapes[key]
            within = body - entries

    def _shape(self, body: set[int], entry: int) -> Shape:
        statements = [statement for statement in self.statements if statement.last in body]
        tests: list[Statement] = []
        successes: list[Statement | None] = []
        for at in sorted(body):
            if outside := [other for other in self._normal[at] if other not in body]:
                is_test = self._instructions[at].op in (Op.BRANCH, Op.FOR_ITER)
                tests += [self._ending[at]] if is_test else []
                if self._can_go_on.intersection(outside):
                    successes.append(self._ending[at] if is_test else None)
        is_for = self._instructions[entry].op is Op.FOR_ITER
        return Shape(
            start=self._offsets[entry],
            iteration=self._offsets[entry] if is_for else None,
            statements=tuple(statements),
            tests=tuple(_with_indirect(tests, statements)),
            successes=tuple(successes),
            has_handlers=len({self._instructions[at].handler for at in body}) > 1,
        )


def _with_indirect(tests: list[Statement], statements: list[Statement]) -> list[Statement]:
    """Adds the first half of `if a and b: break`, and what sets a flag that a test reads."""
    read = {path for test in tests if test.end is Op.BRANCH for path in test.paths}
    found, leads_to_one = dict.fromkeys(tests), False
    for statement in reversed(statements):
        if statement.end is Op.JUMP:  # From 3.12 a test can go back only by way of one.
            continue
        sets_flag = statement.target in read and Op.OPERATOR not in statement.ops
        if statement.end is Op.BRANCH and leads_to_one:
            found[statement] = None
        if sets_flag and Op.COMPARE in statement.ops:
            found[statement] = None
        is_test = statement in found and statement.end is Op.BRANCH
        leads_to_one = is_test or (sets_flag and not statement.paths)
    return sorted(found, key=lambda statement: statement.first)


@functools.lru_cache(maxsize=1024)
def flow_of(code: Code) -> Flow:
    return Flow(code)
