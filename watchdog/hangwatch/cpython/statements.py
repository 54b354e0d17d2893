"""A function's bytecode as statements: what each reads, calls and assigns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hangwatch.cpython.code import Instruction, Op

_LOADS = {Op.LOCAL: Op.LOCAL, Op.GLOBAL: Op.GLOBAL, Op.NAME: Op.NAME}
_STORES = {Op.STORE_LOCAL: Op.LOCAL, Op.STORE_GLOBAL: Op.GLOBAL, Op.STORE_NAME: Op.NAME}
_ASSIGNMENTS = {*_STORES, Op.STORE_ATTRIBUTE, Op.STORE_SUBSCRIPT}
_ENDS = _ASSIGNMENTS | {Op.POP, Op.BRANCH, Op.FOR_ITER, Op.RETURN, Op.RAISE}
_MAX_STEPS = 8


class Step(NamedTuple):
    key: str | int
    is_item: bool = False


class Path(NamedTuple):
    """A variable, and the attributes and constant items taken from it: `self.state["step"]`."""

    scope: Op
    name: str
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Path":
        return self._replace(steps=(*self.steps, step)[:_MAX_STEPS])

    def is_within(self, other: "Path") -> bool:
        return self.name == other.name and self.steps[: len(other.steps)] == other.steps


@dataclass(eq=False)
class Statement:
    """The instructions from index `first` to `last`, which ends it with the operation `end`.

    `methods` are attributes of values that no path leads to. `source` is the statement whose value
    this one assigns: itself, or an earlier one in `a, b = f()` and `for a in b`.
    """

    first: int
    last: int = 0
    end: Op = Op.OTHER
    ops: set[Op] = field(default_factory=set)
    calls: int = 0
    paths: list[Path] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    target: Path | None = None
    source: "Statement | None" = None


class _Parser:
    def __init__(self, first: int) -> None:
        self.statement = Statement(first)
        self.is_open = False  # Whether the newest path is on top of the stack, or just below `key`.
        self.key: str | int | None = None
        self.updated: int | None = None  # Which path an augmented assignment changes.

    def add(self, instruction: Instruction) -> None:
        op, operand, statement = instruction.op, instruction.operand, self.statement
        if op in (Op.OTHER, Op.JUMP):
            return
        if op is Op.DUPLICATE:
            if self.is_open and self.updated is None:
                self.updated = len(statement.paths) - 1
            return
        was_open, key = self.is_open, self.key
        self.is_open, self.key = False, None
        if op in _LOADS:
            statement.paths.append(Path(op, str(operand)))
            self.is_open = True
        elif op is Op.ATTRIBUTE and was_open and key is None:
            statement.paths[-1], self.is_open = statement.paths[-1].then(Step(str(operand))), True
        elif op is Op.ATTRIBUTE:
            statement.methods.append(str(operand))
        elif op is Op.SUBSCRIPT and was_open and key is not None:
            statement.paths[-1], self.is_open = statement.paths[-1].then(Step(key, True)), True
            if isinstance(key, int):
                statement.numbers.pop()
        elif op is Op.CONST:
            if isinstance(operand, int | float):
                statement.numbers.append(operand)
            if was_open and key is None and isinstance(operand, str | int):
                self.is_open, self.key = True, operand
        elif op in _ASSIGNMENTS:
            statement.target = self._target(instruction, was_open, key)
        elif op is Op.WITH:
            self._enter(is_named=was_open and key is None)
        else:
            statement.ops.add(op)
            statement.calls += op is Op.CALL

    def _enter(self, *, is_named: bool) -> None:
        """Both calls of a `with` are put here, since nothing names the manager at its end."""
        statement = self.statement
        statement.ops |= {Op.WITH, Op.CALL}
        statement.calls += 2
        if is_named:
            manager = statement.paths.pop()
            statement.paths += [manager.then(Step(name)) for name in ("__enter__", "__exit__")]

    def _target(self, store: Instruction, was_open: bool, key: str | int | None) -> Path | None:
        paths = self.statement.paths
        if store.op in _STORES:
            return Path(_STORES[store.op], str(store.operand))
        if self.updated is not None and Op.OPERATOR in self.statement.ops:
            return paths[self.updated]
        if not was_open:
            return None
        if store.op is Op.STORE_ATTRIBUTE:
            return paths.pop().then(Step(str(store.operand)))
        if key is not None:
            return paths.pop().then(Step(key, True))
        # The index is a variable, so the whole container stands for the item.
        return paths.pop(-2) if len(paths) > 1 else None


def _block_exits(instructions: Sequence[Instruction]) -> set[int]:
    """The indexes of `__exit__(None, None, None)` as the compiler writes it, result dropped."""
    steps = [(at, each) for at, each in enumerate(instructions) if each.op is not Op.OTHER]
    start = next((n for n, (_, each) in enumerate(steps) if each.op is Op.WITH), len(steps))
    found: set[int] = set()
    for window in (steps[n : n + 5] for n in range(start, len(steps) - 4)):
        *arguments, call, drop = (each for _, each in window)
        is_blank = all(a.op in (Op.CONST, Op.DUPLICATE) and a.operand is None for a in arguments)
        if is_blank and (call.op, drop.op) == (Op.CALL, Op.POP):
            found.update(at for at, _ in window)
    return found


def split(instructions: Sequence[Instruction]) -> list[Statement]:
    """A test of an `if` or a `while` is a statement, and so is each side of `and` and `or`."""
    found: list[Statement] = []
    parser, skipped = _Parser(0), _block_exits(instructions)
    for index, instruction in enumerate(instructions):
        if index in skipped:
            continue
        parser.add(instruction)
        statement = parser.statement
        is_empty = not (statement.paths or statement.numbers or statement.methods)
        # A jump inside an expression, as in `a if b else c` or an await, does not end it.
        if instruction.op in _ENDS or (instruction.op is Op.JUMP and is_empty):
            statement.last, statement.end = index, instruction.op
            is_continued = is_empty and Op.YIELD not in statement.ops and found
            statement.source = found[-1].source if is_continued else statement
            if instruction.op is Op.FOR_ITER:
                statement.source = statement
            found.append(statement)
            parser = _Parser(index + 1)
    return found
