"""A thread or a task, and what it waits for and holds, in words."""

from msgspec.structs import replace

from hangwatch.explain import phrases
from hangwatch.explain.waits import wait_text
from hangwatch.incident.model import Frame
from hangwatch.judge.stacks import as_frame
from hangwatch.judge.waits.holders import Strand
from hangwatch.judge.waits.resolvers.tasks import outward_wait
from hangwatch.judge.waits.strands import StrandGraph, Via
from hangwatch.libraries.matching import bare_name
from hangwatch.libraries.primitives import LOCKS, AwaitKind
from hangwatch.libraries.rules import Kind
from hangwatch.observe.stack_model import Awaited

_NOUNS: dict[AwaitKind, str] = {
    "rlock": "lock", "get": "queue", "put": "queue", "join": "queue",
}  # fmt: skip
_AWAIT = "an await of "
# These complete "waits in", and `{}` is the object.
_WAITS: dict[AwaitKind, str] = {
    "get": "get() on {}",
    "put": "put() on {}",
    "join": "join() on {}",
    "tasks": f"{_AWAIT}other tasks",
    "thread": "a call that runs in a thread",
    "sleep": "a sleep",
    "child": "a wait for a child",
    "read": "a read from a stream",
    "write": "a write to a stream",
    "accept": "a server's loop",
    "pool": "a request for a pooled connection",
}


def strand_name(strand: Strand) -> str:
    if strand.task is None:
        is_main = strand.thread.name == "MainThread"
        return "the main thread" if is_main else f"thread {thread_name(strand)!r}"
    return f"task {thread_name(strand)}"


def thread_name(strand: Strand) -> str:
    """A task goes by its coroutine, and a native program's thread by its outermost function."""
    own = [frame for frame in strand.frames if frame.user] or strand.frames
    if strand.task and own:
        return f"{bare_name(own[-1].function)}()"
    return own[-1].function if own and not strand.thread.frames else strand.thread.name


def object_text(awaited: Awaited, name: str | None = None) -> str:
    noun, name = _NOUNS.get(awaited.kind, awaited.kind), awaited.name or name
    if awaited.kind == "import":
        return f"the import of {name}" if name else "an import"
    return f"the {noun} {phrases.quote(name)}" if name else f"a{'n' * (noun == 'event')} {noun}"


def task_wait_text(strand: Strand) -> str | None:
    if wait := outward_wait(strand):
        return wait_text(wait)
    if strand.task is None or (awaited := strand.awaits) is None:
        return None
    return _WAITS.get(awaited.kind, _AWAIT + "{}").format(object_text(awaited))


def wanted_text(graph: StrandGraph, strand: Strand) -> str:
    """The lock that it waits for. Its holder may have a name for it where the waiter has none."""
    edge, awaited = graph.edges[strand], strand.awaits
    if edge.via is Via.GIL:
        return "the GIL"
    if edge.via is Via.MUTEX or awaited is None or awaited.kind not in LOCKS:
        return "a mutex"
    holds = filter(None, (holder.hold(awaited) for holder in edge.targets))
    name, wait = next((hold.name for hold in holds if hold.at.source), None), graph.wait(strand)
    if not (awaited.name or name or strand.task) and wait and wait.rule and wait.kind is Kind.LOCK:
        return wait_text(wait)
    return object_text(awaited, name)


def held_text(graph: StrandGraph, holder: Strand, waiter: Strand) -> str:
    """The lock that `waiter` wants, as `holder` calls it."""
    awaited, hold = waiter.awaits, holder.hold(waiter.awaits)
    if awaited and hold and hold.name and hold.at.source and awaited.kind != "import":
        return object_text(replace(awaited, name=hold.name))
    return wanted_text(graph, waiter)


def waiting_text(graph: StrandGraph, strand: Strand) -> str:
    """Its wait, starting with a verb."""
    doing = doing_text(graph, strand)
    return (
        f"awaits {doing.removeprefix(_AWAIT)}" if doing.startswith(_AWAIT) else f"waits in {doing}"
    )


def doing_text(graph: StrandGraph, strand: Strand) -> str:
    """What completes "waits in"."""
    wait = graph.wait(strand)
    return task_wait_text(strand) or (wait_text(wait) if wait else "a call")


def taken_at(graph: StrandGraph, holder: Strand, waiter: Strand) -> Frame | None:
    """The user's line at which `holder` took what `waiter` wants."""
    via, native = graph.edges[waiter].via, holder.thread.native
    if via is Via.MUTEX and native and (holds := native.seen.ties.holds):
        at = holds[0].at
        return Frame(
            function=at.function,
            file=at.file,
            line=at.line,
            native=True,
            user=True,
            source=at.source,
        )
    if via is not Via.LOCK or (hold := holder.hold(waiter.awaits)) is None:
        return None
    frames = (as_frame(hold.at, graph.process.command), *holder.frames[hold.depth + 1 :])
    return next((frame for frame in frames if frame.user), frames[0])


def took_text(graph: StrandGraph, holder: Strand, waiter: Strand) -> str:
    """Where a mutex was taken is only inferred from the calls in its holder's code."""
    is_sure = graph.edges[waiter].via is not Via.MUTEX
    return f"{'' if is_sure else 'probably '}took {held_text(graph, holder, waiter)}"


def frame_of(strand: Strand) -> Frame | None:
    """The user's innermost line, or else a library's."""
    own = strand.user_frame if strand.task else strand.thread.own_frame
    return own or next((frame for frame in strand.frames if "-packages/" in frame.file), None)
