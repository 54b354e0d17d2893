"""The state of a live thread or task: one `FrameState` for each frame that matters."""

from collections.abc import Sequence

from msgspec.structs import replace

from hangwatch.cpython.code import Op
from hangwatch.cpython.digests import combined
from hangwatch.cpython.errors import Exhausted
from hangwatch.cpython.heap import Heap, PyFrame
from hangwatch.cpython.loops import LoopReader
from hangwatch.cpython.model import FrameState
from hangwatch.cpython.origins import Origin
from hangwatch.cpython.scope import MAX_STATEMENTS, Resolver, scope_of
from hangwatch.cpython.statements import Statement
from hangwatch.libraries.effects import COUNTING_ITERATORS, effect_of_native, effect_of_python
from hangwatch.libraries.matching import is_installed
from hangwatch.libraries.rules import Effect
from hangwatch.sameness import without_times

MAX_LOOPING_FRAMES = 16
MAX_OWN_FRAMES = 16
_LIBRARY_LOOPS = 2
_MAX_CALLS = 16
_UNSTEADY = (Origin.COUNTER, Origin.CLOCK)


def _digested(resolver: Resolver, frames: Sequence[PyFrame]) -> set[int]:
    """The indexes of the user's frames, and of the few library frames inside them that loop.

    What runs inside a call with a known effect, such as logging, is not the job's state.
    """
    own = [at for at, frame in enumerate(frames) if not is_installed(frame.code.file)]
    inside = range(own[0] if own else len(frames))
    known = [at for at in inside if effect_of_python(frames[at].code.file, frames[at].code.name)]
    inside = inside[max(known, default=-1) + 1 :]
    looping = (at for at in inside if resolver.flow(frames[at].code).loops_at(frames[at].offset))
    return {*own[:MAX_OWN_FRAMES], *inside[:1], *list(looping)[:_LIBRARY_LOOPS]}


def _without_stamps(text: bytes) -> bytes:
    """An argument that is only a date or an id is the item to work on."""
    return without_times(text) or text


def _argument(heap: Heap, value: int) -> int:
    """An object may change during one call, as a client that counts its requests does."""
    if heap.native_type(value) == "object":
        return value
    return heap.digest(value, 1, blur=_without_stamps, floats=False).value


def _arguments(resolver: Resolver, frame: PyFrame) -> int:
    """Those that the function does not assign, without the object that it is a method of."""
    assigned = {s.target.name for s in resolver.flow(frame.code).statements if s.target}
    names = (name for name in frame.code.arguments if name not in {*assigned, "self", "cls"})
    values = filter(None, map(frame.locals.get, names))
    return combined(_argument(resolver.heap, value) for value in values)


def _only_counts(heap: Heap, iterator: int) -> bool:
    return heap.type_name(heap.wrapped(iterator)) in COUNTING_ITERATORS


def _effects_of_iterating(resolver: Resolver, iterator: int) -> set[Effect]:
    heap, inner = resolver.heap, resolver.heap.wrapped(iterator)
    if _only_counts(heap, iterator):
        return set()
    effects = set() if heap.digest(iterator, 2).is_whole else {Effect.HIDDEN}
    for frame in heap.generator_frames(inner):
        statements = resolver.flow(frame.code).statements
        if not 0 < len(statements) <= MAX_STATEMENTS:
            return {Effect.HIDDEN}
        effects.update(*(resolver.effects(each, scope_of(frame)) for each in statements))
    return effects


def _only_keeps_count(reader: LoopReader, statement: Statement) -> bool:
    """Whether it steps or uses a counter or a clock. `x = f(x)` is work, unlike `n += 1`."""
    if any(statement in shape.successes for shape in reader.shapes):
        return False
    if statement.target is None:
        return any(reader.origins.of(path) in _UNSTEADY for path in statement.paths)
    origin = reader.origins.of(statement.target)
    is_a_step = not statement.calls and len(statement.paths) + len(statement.numbers) <= 2
    return origin is Origin.CLOCK or (origin is Origin.COUNTER and is_a_step)


def _is_plain(statement: Statement, effects: set[Effect]) -> bool:
    leaves_the_frame = statement.end is Op.FOR_ITER or statement.ops & {Op.YIELD, Op.IMPORT}
    return effects <= {Effect.PURE} and not leaves_the_frame


def _whole_state(resolver: Resolver, frame: PyFrame) -> FrameState:
    reader = LoopReader(resolver, frame)
    heap, loops = resolver.heap, [reader.read(shape) for shape in reader.shapes]
    statements = reader.shapes[0].statements if reader.shapes else ()
    assigned = {s.target.name for s in statements if s.target}
    kept = (value for name, value in frame.locals.items() if value and name not in assigned)
    steady = [heap.digest(value, 0).value for value in kept]
    unsteady: list[int] = []
    for iterator in reader.iterators.values():
        digests = unsteady if _only_counts(heap, iterator) else steady
        digests.append(heap.digest(iterator, 1).value)
    effects = {}
    for statement in statements[:MAX_STATEMENTS]:
        digests = unsteady if _only_keeps_count(reader, statement) else steady
        effects[statement] = resolver.effects(statement, reader.scope, digests)
    # `if skip: continue` may keep it from all that is hidden. Later looks must agree.
    plain = [statement for statement, own in effects.items() if _is_plain(statement, own)]
    may_be_skipping = bool(plain) and resolver.flow(frame.code).can_go_round(frame.offset, plain)
    for at, shape in enumerate(reader.shapes):
        found = set[Effect]().union(*(effects.get(s, {Effect.HIDDEN}) for s in shape.statements))
        iterator = reader.iterators.get(shape.iteration or -1, 0)
        if iterator and not loops[at].is_finite:
            found |= _effects_of_iterating(resolver, iterator)
        # Awaiting a sleep hands nothing to anybody, unlike any other yield.
        yields = (s for s in shape.statements if Op.YIELD in s.ops)
        hands_over = any(Effect.YIELDS not in effects.get(s, ()) for s in yields)
        if hands_over or any(Op.IMPORT in s.ops for s in shape.statements):
            found.add(Effect.HIDDEN)
        if Effect.HIDDEN in found and may_be_skipping and shape.iteration is None:
            found = set()
        ordered = tuple(effect for effect in Effect if effect in found - {Effect.PURE})
        loops[at] = replace(loops[at], effects=ordered)
    return FrameState(
        digest=combined([0, *steady, *unsteady]),
        steady=combined([0, *steady]),
        arguments=0 if is_installed(frame.code.file) else _arguments(resolver, frame),
        loops=tuple(loops),
    )


def _loops_alone(resolver: Resolver, frame: PyFrame) -> FrameState:
    reader = LoopReader(resolver, frame)
    loops = (replace(reader.read(shape), effects=(Effect.HIDDEN,)) for shape in reader.shapes)
    return FrameState(loops=tuple(loops))


def _states(
    resolver: Resolver, frames: Sequence[PyFrame], is_task: bool
) -> tuple[FrameState | None, ...]:
    if not all(frame.code.instructions for frame in frames if not is_installed(frame.code.file)):
        raise Exhausted("its code is too long")
    # A library's own tasks are many, and their objects large. Their loops say enough.
    is_a_librarys = is_task and all(is_installed(frame.code.file) for frame in frames)
    digested = set() if is_a_librarys else _digested(resolver, frames)
    allowance = MAX_LOOPING_FRAMES
    states: list[FrameState | None] = []
    for at, frame in enumerate(frames):
        if at in digested:
            states.append(resolver.heap.recall([frame], _whole_state, resolver, frame))
        elif allowance and resolver.flow(frame.code).loops_at(frame.offset):
            allowance -= 1
            states.append(resolver.heap.recall([frame], _loops_alone, resolver, frame))
        else:
            states.append(None)
    return tuple(states)


def read_states(
    resolver: Resolver, frames: Sequence[PyFrame], *, is_task: bool = False
) -> Sequence[FrameState | None]:
    """In the order of `frames`, which are innermost first. Raises `Exhausted`."""
    return resolver.heap.recall(frames, _states, resolver, frames, is_task)


def native_calls(resolver: Resolver, frame: PyFrame) -> tuple[str, ...]:
    """The native functions with a known effect that the innermost frame may be in."""
    flow, heap = resolver.flow(frame.code), resolver.heap
    if (statement := flow.statement_at(frame.offset)) is None:
        return ()
    found = [resolver.find(path, scope_of(frame)).callee for path in statement.paths]
    if statement.end is Op.FOR_ITER:
        found.append(heap.callee_of_iterator(heap.iterators(frame).get(frame.offset, 0)))
    names = (callee.name for callee in found if callee and not callee.code)
    return tuple(dict.fromkeys(filter(effect_of_native, names)))[:_MAX_CALLS]


def is_in_unknown_code(resolver: Resolver, frame: PyFrame, calls: Sequence[str]) -> bool:
    """Whether the innermost frame is in a call of native code of which nothing is known."""
    if (statement := resolver.flow(frame.code).statement_at(frame.offset)) is None:
        return True
    if {*map(effect_of_native, calls)} & {Effect.YIELDS, Effect.TAKES, Effect.ASKS}:
        return False
    return Op.CALL in statement.ops and Effect.HIDDEN in resolver.effects(
        statement, scope_of(frame)
    )
