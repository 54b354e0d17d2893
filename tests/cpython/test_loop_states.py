"""What `StateReader` makes of loops in real interpreters, which are stepped a turn at a time."""

import contextlib
import os
import subprocess
import textwrap
from pathlib import Path

import msgspec
import pytest

from hangwatch.cpython.model import Countdown
from hangwatch.libraries.rules import Effect
from hangwatch.linux import procfs, sockets
from hangwatch.observe.process import ProcessReader
from hangwatch.observe.stacks import StackReader, read_stack
from hangwatch.observe.states import StateReader
from tests.cpython.subjects import installed
from tests.support import HANGWATCH, PATIENCE, wait_for


def sample_of(pid):
    stat = procfs.stat(pid)
    with contextlib.closing(ProcessReader(stat)) as reader:
        return reader.sample(stat, stat.ppid, sockets.tcp_counters)


def states_of(frames):
    """Those of the job's own frames, outermost first."""
    return [frame.state for frame in reversed(frames) if frame.file == "job.py"]


def loops_of(frames):
    return [loop for state in states_of(frames) for loop in state.loops]


class Job:
    """Drives `programs/stepped.py`. `thread` is what the latest look found."""

    def __init__(self, subject):
        self.subject, self.thread = subject, None
        subject.run((Path(__file__).with_name("programs") / "stepped.py").read_text())
        self._reader = StateReader(subject.pid)

    def start(self, body, given="", *, in_function=True):
        self.end()
        source = textwrap.dedent(body)
        if in_function:
            source = f"def work():\n{textwrap.indent(source, '    ')}\nwork()"
        self.subject.run(f"job = Job({textwrap.dedent(given)!r}, {source!r})")
        return self.look()

    def step(self, change=""):
        self.subject.run(f"job.step({change!r})")
        return self.look()

    def look(self):
        self.subject.settle()
        stack = self._reader.read(sample_of(self.subject.pid))
        self.thread = next(thread for thread in stack.threads if thread.name == "job")
        assert self.thread.has_state
        return self

    def end(self):
        self.subject.run("if 'job' in globals(): job.end(); del job")

    @property
    def state(self):
        return states_of(self.thread.frames)[-1]

    @property
    def loops(self):
        return loops_of(self.thread.frames)

    @property
    def loop(self):
        (only,) = self.loops
        return only

    @property
    def left(self):
        """A set, because the compiler may repeat a `while`'s test."""
        return {countdown.left for countdown in self.loop.countdowns}

    def changes(self, change=""):
        """Which of the loop's digests differ after one more turn."""
        before, after = self.loop, self.step(change).loop
        names = ("awaited", "taken", "received")
        return {name for name in names if getattr(before, name) != getattr(after, name)}


@pytest.fixture(scope="module")
def job(subject):
    return Job(subject)


def cases(names, **rows):
    return pytest.mark.parametrize(names, list(rows.values()), ids=list(rows))


@pytest.fixture(params=[True, False], ids=["function", "module"])
def in_function(request):
    return request.param


def test_a_for_loop_counts_down(job):
    for items in (
        "range(5)",
        "list('abcde')",
        "dict.fromkeys('abcde').items()",
        "enumerate(tuple('abcde'))",
        "zip(itertools.count(), range(10, 0, -2))",
        "itertools.islice(itertools.count(), 5)",
    ):
        first = job.start(f"for item in {items}: turn.wait()").loop
        assert first.countdowns == (Countdown(left=4),), items
        assert (first.is_finite, first.is_endless, first.is_timed) == (True, False, False), items
        turns = tuple(count + 1 for count in first.turns)
        assert job.step().loop == msgspec.structs.replace(
            first, countdowns=(Countdown(left=3),), turns=turns
        )


@cases(
    ("body", "shared"),
    a_share_by_stride=("for i in range(rank, 99 + rank, 2): turn.wait()", 0),
    a_share_by_block=("for i in range(50 * rank, 50 * rank + 50): turn.wait()", 1),
    numbered=("for i, x in enumerate(iter(int, 1)): turn.wait()", 0),
    shards=("for x in [0] * (5 + rank): turn.wait()", 0),
    counted=("n = m = 0\nwhile True:\n    turn.wait()\n    if not rank: m += 1\n    n += 1", 0),
)
def test_ranks_in_one_turn_share_a_count_that_rises(job, body, shared):
    counts = []
    for rank in (0, 1):
        counts.append([job.start(body, f"rank = {rank}").loop.turns, job.step().loop.turns])
    first = counts[0][0][shared]
    assert [[turns[shared] for turns in own] for own in counts] == [[first, first + 1]] * 2


@cases(
    "body",
    variables="i, n = 0, 5\nwhile i < n:\n turn.wait()\n i += 1",
    constant="i = 0\nwhile i < 5:\n turn.wait()\n i += 1",
    down_to_zero="n = 5\nwhile n:\n turn.wait()\n n -= 1",
    attribute="while box.count < 5:\n turn.wait()\n box.count += 1",
    item="at = {'step': 0}\nwhile at['step'] != 5:\n turn.wait()\n at['step'] += 1",
    with_break="i = 0\nwhile True:\n if i >= 5: break\n turn.wait()\n i += 1",
)
def test_a_while_loop_counts_down(job, body, in_function):
    assert set(job.start(body, in_function=in_function).loop.countdowns) == {Countdown(left=5)}
    assert not (job.loop.is_finite or job.loop.is_endless or job.loop.is_timed)
    assert job.changes() == set()
    assert job.left == {4}


HELPERS = """
    import decimal, sys, uuid
    day, one = datetime.date(2024, 1, 1), datetime.timedelta(1)
    def days(first):
        while first < datetime.date.max:
            yield first
            first += one
    def step():
        turn.wait()
        box.count += 1
        return box.count, box.count > 99
"""


@cases(
    ("body", "sign"),
    date=("at = day\nwhile at < day.max:\n turn.wait()\n at += one", "awaited"),
    decimal=("x = decimal.Decimal(1)\nwhile x < 9:\n turn.wait()\n x += x / 100", "awaited"),
    generated_dates=("for at in days(day): turn.wait()", "awaited"),
    step=("seen = done = 0\nwhile not done: seen, done = step()", "received"),
    popped=("todo = list('abc')\nwhile True:\n item = todo.pop()\n turn.wait()", "taken"),
    ids=("for key in map(str, iter(uuid.uuid4, None)): turn.wait()", "taken"),
)
def test_slow_work_that_no_number_counts_shows_a_change(job, body, sign):
    assert sign in job.start(body, HELPERS).changes()


@cases(
    ("line", "left"),
    itself=("if len(rows) == 9: done.set()", [{8}, {7}]),
    by_a_callback=("check()", [{8}, {7}]),
    no_event=("if len(rows) == 9: done.clear()", [set(), set()]),
)
def test_a_loop_counts_down_to_the_event_that_it_sets(job, line, left):
    given = """
        import threading
        rows, done = [], threading.Event()
        def check():
            if len(rows) >= 9: done.set()
    """
    job.start(f"while True:\n rows.append(0)\n {line}\n turn.wait()", given)
    assert [job.left, job.step().left] == left


def test_a_loop_counts_down_to_what_its_callee_raises(job):
    given = """
        def step():
            turn.wait()
            box.count += 1
            if box.count == 5:
                print("done")
                raise StopIteration
    """
    assert job.start("while True: step()", given).left == {5}
    assert job.step().left == {4}


@cases(
    "body",
    end="end = time.monotonic() + 900\nwhile time.monotonic() < end: turn.wait()",
    start="start = time.time()\nwhile time.time() - start < 900: turn.wait()",
    elapsed="start, s = time.time(), 0\nwhile s < 900:\n turn.wait()\n s = time.time() - start",
)
def test_a_loop_that_only_the_clock_ends_counts_down(job, body):
    (first,) = job.start(body).left
    (second,) = job.step().left
    assert 900 - PATIENCE < second < first <= 900


def test_an_argument_that_changes_during_a_call_is_no_new_one(job):
    given = """
        def poll(client):
            while not client.done:
                client.count += 1
                turn.wait()
        class Client: done, count = False, 0
    """
    before = job.start("poll(Client())", given).state
    assert job.step().state.digest != before.digest
    assert job.state.arguments == before.arguments


def test_a_length_counts_down(job):
    assert job.start("out = []\nwhile len(out) < 5:\n turn.wait()\n out.append(0)").left == {5}
    assert job.step().left == {4}


@cases(
    "body",
    range="for _ in range(6):\n if box.done: break\n turn.wait()",
    returns="for _ in range(6):\n if box.done: return\n turn.wait()\nraise TimeoutError",
    caught="for _ in range(6):\n try:\n  os.stat('')\n  break\n except OSError:\n  turn.wait()",
    both="n = 0\nwhile n < 5 and not box.done:\n turn.wait()\n n += 1",
    raises="n = 0\nwhile not box.done:\n if n > 5: raise TimeoutError\n turn.wait()\n n += 1",
)
def test_a_bound_on_tries_is_a_retry(job, body):
    assert set(job.start(body).loop.countdowns) == {Countdown(left=5, is_retry=True)}
    assert job.changes() == set()
    assert job.left == {4}


@cases(
    "body",
    list_of_work="for _ in list(range(6)):\n if box.done: break\n turn.wait()",
    check_that_raises="for _ in range(6):\n if box.done: raise ValueError\n turn.wait()",
    skips="for _ in range(6):\n if box.done: continue\n turn.wait()",
    caught="for _ in range(6):\n try:\n  os.stat('absent')\n except OSError:\n  turn.wait()",
)
def test_a_bound_on_work_is_no_retry(job, body):
    assert job.start(body).loop.countdowns == (Countdown(left=5),)


@cases(
    ("body", "is_endless"),
    plain=("while True: turn.wait()", True),
    only_raises=("while True:\n turn.wait()\n if box.done: raise ValueError", True),
    swallows=("while True:\n try: turn.wait()\n except ValueError: pass", True),
    breaks=("while True:\n turn.wait()\n if box.done: break", False),
    breaks_on_error=("while True:\n try: turn.wait()\n except ValueError: break", True),
    lists_errors=("while True:\n turn.wait()\n if box.done: raise OSError([a for a in 'a'])", True),
    before_another=("while not box.done: turn.wait()\nwhile True: pass", False),
    returns_in_with=(
        "while True:\n with io.BytesIO():\n  turn.wait()\n  if box.done: return",
        False,
    ),
)
def test_a_loop_is_endless_if_nothing_but_an_error_leaves_it(job, body, is_endless):
    loop = job.start(body).loop
    assert (loop.is_endless, loop.is_finite, loop.is_timed) == (is_endless, False, False)
    assert loop.countdowns == ()


@cases(
    ("body", "is_timed"),
    deadline=("while time.monotonic() < end: turn.wait()", True),
    variable=("while True:\n now = time.monotonic()\n if now > end: break\n turn.wait()", True),
    elapsed=("t = time.time()\nwhile time.time() - t < 9999: turn.wait()", True),
    date=("while datetime.datetime.now() < datetime.datetime.max: turn.wait()", True),
    function=(
        "def is_late(): return time.monotonic() > end\nwhile not is_late(): turn.wait()",
        True,
    ),
    or_flag=("while time.monotonic() < end and not box.done: turn.wait()", False),
    gives_up=("while not box.done:\n assert time.monotonic() < end\n turn.wait()", False),
)
def test_a_loop_is_timed_if_only_the_clock_ends_it(job, body, is_timed):
    loop = job.start(body, "end = time.monotonic() + 9999").loop
    assert (loop.is_timed, loop.is_endless) == (is_timed, False)
    assert is_timed or loop.countdowns == ()
    assert job.changes() == set()


@cases(
    "test",
    attribute="box.status != 'done'",
    item="table['status'] != 'done'",
    global_="status != 'done'",
    method="not box.status.startswith('done')",
    member="box.status not in ('done', 'failed')",
    function="not is_done()",
    property="not task.is_done",
    second_half="not (box.done or box.status == 'done')",
)
def test_awaited_follows_only_what_the_exit_test_reads(job, test):
    given = """
        status, table = "queued", {"status": "queued", "polls": 0}
        def is_done(): return box.status == "done"
        class Task:
            @property
            def is_done(self): return self.status == "done"
        task = Task()
        task.status = status
    """
    body = f"""
        polls = 0
        while {test}:
            polls += 1
            box.count = table["polls"] = task.polls = polls
            box.checked = time.time()
            turn.wait()
    """
    job.start(body, given)
    assert job.changes() == set()
    change = "status = box.status = table['status'] = task.status = 'running'"
    assert job.changes(change) == {"awaited"}


def test_awaited_follows_what_sets_a_flag(job, in_function):
    body = """
        done = False
        while not done:
            turn.wait()
            if box.status == "done":
                done = True
    """
    job.start(body, in_function=in_function)
    assert job.changes() == set()
    assert job.changes("box.status = 'running'") == {"awaited"}


def test_an_exit_test_names_the_native_method_that_it_asks(job):
    job.start("while inbox.empty(): turn.wait()", "inbox = queue.SimpleQueue()")
    assert job.loop.asks == ("_queue.SimpleQueue.empty",)


@cases(
    ("call", "digest"),
    queue=("inbox.get()", "taken"),
    unknown=("next(replies)", "received"),
)
def test_data_is_new_and_its_timestamps_are_not(job, call, digest, in_function):
    given = """
        inbox = queue.Queue()
        replies = iter(inbox.get, None)
        def send(step, second):
            inbox.put({
                "step": step, "at": time.time(), "ns": time.time_ns(), "up": time.monotonic(),
                "text": f"2031-05-06 07:08:{second:02} alive for {second}s",
            })
        send(1, 1)
    """
    job.start(f"while True:\n message = {call}\n turn.wait()", given, in_function=in_function)
    assert not job.loop.is_taking
    assert job.changes("send(1, 2)") == set()
    assert job.changes("send(2, 3)") == {digest}


def test_each_part_of_an_unpacked_item_is_taken(job):
    given = "inbox = queue.SimpleQueue(); inbox.put((1, 1))"
    job.start("while True:\n a, b = inbox.get()\n turn.wait()", given)
    changes = [job.changes(f"inbox.put({pair})") for pair in ((1, 1), (2, 1), (2, 2))]
    assert changes == [set(), {"taken"}, {"taken"}]


def test_counters_clocks_and_pauses_are_no_data(job):
    body = """
        delay = 1
        for attempt in itertools.count():
            delay = min(delay * 2, 10**6)
            now, jitter = time.monotonic(), random.random()
            text = f"try {attempt}"
            pause = zlib.crc32(text.encode()) + 9999
            turn.wait(pause)
    """
    assert job.start(body).changes() == set()
    assert (job.loop.taken, job.loop.received, job.loop.countdowns) == (0, 0, ())


def test_a_loop_that_waits_for_its_next_item_is_taking(job):
    given = "def items():\n while True: yield turn.wait() or os.getpid()"
    job.start("for item in items(): pass", given)
    outer, inner = job.loops
    assert outer.is_taking and not inner.is_taking


@cases(
    ("line", "effects"),
    arithmetic=("n = max(n, len(box.status.upper())) % 7", set()),
    print=("print('waiting', n, file=sink, flush=True)", {Effect.PRINTS}),
    logger=("log.debug('waiting')", {Effect.PRINTS}),
    clock=("now = time.time()", {Effect.CLOCK}),
    random=("n = random.randint(1, 9)", {Effect.RANDOM}),
    asks=("os.path.exists('absent')", {Effect.ASKS}),
    takes=("os.read(zero, 1)", {Effect.TAKES}),
    helper=("say()", {Effect.PRINTS}),
    unknown=("zlib.crc32(b'')", {Effect.HIDDEN}),
    unknown_in_helper=("check()", {Effect.HIDDEN}),
    helper_given_a_list=("put_back(items)", set()),
    helper_given_a_queue=("n = is_idle(jobs)", {Effect.ASKS}),
    helper_given_a_client=("n = fetch(client, options)", {Effect.HIDDEN}),
    helper_given_something_unnamed=("n = fetch(clients[n * 0], 1)", {Effect.HIDDEN}),
    helper_with_a_match=("n = lex(box.status)", set()),
    helper_with_an_unknown_local=("n = pick(n * 0)", {Effect.HIDDEN}),
    pattern_and_match=("found = word.match(box.status); n = found.end()", set()),
    never_awaited=("upload()", set()),
    run_in_an_event_loop=("asyncio.run(upload())", {Effect.HIDDEN}),
    unknown_named_sleep=("sleep(b'')", {Effect.HIDDEN}),
    unknown_in_a_list=("n = len(steps[n * 0](b''))", {Effect.HIDDEN}),
    unknown_as_argument=("n = max([b''], key=zlib.crc32)", {Effect.HIDDEN}),
    stateless=("n = hashlib.sha1(json.dumps(box.status).encode()).hexdigest()", set()),
    getter=("n = turn.is_set()", set()),
    lock=("with lock: n = 1", set()),
    returns_under_a_lock=("n = future.done()", set()),
    unknown_manager=("with sink: pass", {Effect.HIDDEN}),
    unnamed_manager=("with io.BytesIO(): pass", {Effect.HIDDEN}),
)
def test_effects(job, line, effects):
    given = """
        log, sleep, steps = logging.getLogger("job"), zlib.crc32, [zlib.compress]
        zero = os.open("/dev/zero", os.O_RDONLY)
        import concurrent.futures, hashlib, json, threading
        lock, future = threading.Lock(), concurrent.futures.Future()
        def say(): print("waiting", file=sink)
        def check(): return zlib.crc32(b"")
        async def upload(): check()
        import re
        class Client:
            def get(self, options): return zlib.crc32(b"")
        items, jobs, client, options = [1], queue.SimpleQueue(), Client(), {}
        clients, word = [client], re.compile("[a-z]+")
        def put_back(lines): lines.append(lines.pop())
        def is_idle(source): return source.empty()
        def fetch(session, options): return session.get(options)
        def lex(text):
            found = word.match(text)
            token = {}
            token.update(found.groupdict())
            return found.end()
        def pick(at):
            chosen = clients[at]
            return chosen.get(at)
    """
    job.start(f"n = 0\nwhile True:\n {line}\n turn.wait()", given)
    assert set(job.loop.effects) == {Effect.YIELDS, *effects}


@cases(
    ("items", "effects"),
    counter=("itertools.count()", set()),
    plain_generator=("plain", set()),
    generator_that_calls_out=("calling", {Effect.HIDDEN}),
)
def test_a_loop_has_the_effects_of_what_it_iterates(job, items, effects):
    given = """
        def same(function, argument):
            while True: yield function(argument)
        plain, calling = same(abs, 0), same(zlib.crc32, b"")
    """
    job.start(f"for _ in {items}: turn.wait()", given)
    assert set(job.loop.effects) == {Effect.YIELDS, *effects}
    assert job.state.steady == job.step().state.steady


def test_a_sleep_yields_by_any_name(job):
    for line, yields in (("time.sleep(0)", True), ("nap(0)", True), ("abs(0)", False)):
        job.start(f"for _ in turns: {line}", "nap, turns = time.sleep, iter(turn.wait, None)")
        assert (Effect.YIELDS in job.loop.effects) == yields, line


def test_the_steady_digest_leaves_out_counters_and_clocks(job, in_function):
    body = """
        polls = 0
        while not box.done:
            polls += 1
            now = time.time()
            print(polls, now, file=sink)
            seen = box.status
            turn.wait()
    """
    first, second = job.start(body, in_function=in_function).state, job.step().state
    assert first.digest != second.digest and first.steady == second.steady
    assert job.look().state == second
    assert job.step("box.status = 'running'").state.steady != first.steady


def test_a_cycle_comes_back_to_the_same_state(job):
    given = "other = {'a': 'b', 'b': 'a'}"
    first = job.start("side = 'a'\nwhile True:\n side = other[side]\n turn.wait()", given).state
    assert job.step().state.digest != first.digest
    assert job.step().state == first


def driven(job, body, given=""):
    """The drivers of the outermost loop in three turns."""
    first = job.start(body, given).loops[0].drivers
    return first, job.step().loops[0].drivers, job.step().loops[0].drivers


def stepping(*lines, test="t < end", first="t, dt, end, n = 0.0, 0.0, 1.0, 0"):
    body = "".join(f" {line}\n" for line in ("turn.wait()", "zlib.crc32(b'')", *lines))
    return f"{first}\nwhile {test}:\n{body}"


def ending_by_break(*lines):
    return stepping(*lines, test="True").replace("True:", "True:\n if t >= end: break")


@cases(
    "body",
    step_of_zero=stepping("t += dt", "n += 1"),
    built_in=stepping("dt = min(dt, end - t)", "t += dt", "n += 1"),
    results=stepping("t += dt", "out.append(t)", first="t, dt, end, out = 0.0, 0.0, 1.0, []"),
    test_comes_first=ending_by_break("t += dt", "n += 1"),
    put_back=stepping(
        "item = todo.pop()", "todo.append(item)", "n += 1", test="todo", first="todo, n = [7], 0"
    ),
)
def test_closed_drivers_stand_still_while_the_loop_counts_its_turns(job, body):
    _, second, third = driven(job, body)
    assert (third.digest, third.turns) == (second.digest, second.turns + 1)


@cases(
    "body",
    small_step=stepping("t += dt + 1e-9", "n += 1"),
    by_the_count=stepping("n += 1", "if n > 99: dt = 1.0", "t += dt"),
    count_before_the_jump_back=ending_by_break("t += dt * n", "n += 1"),
    by_a_walrus=stepping("n += 1", "t = (part := n * 0) + t"),
    second_exit=stepping("t += dt", "n += 1", "if n > 99: break"),
    raises=stepping("t += dt", "n += 1", "if n > 99: raise StopIteration"),
)
def test_closed_drivers_change_with_anything_that_bears_on_the_end(job, body):
    assert len({drivers.digest for drivers in driven(job, body)}) == 3


@cases(
    "body",
    no_count=stepping("t += dt"),
    count_of_an_inner_loop=stepping("t += dt", "for _ in 'ab': n += 1"),
    count_of_earlier_runs=stepping(
        "t += dt", "n += 1", first="t, dt, end = 0.0, 0.0, 1.0\nn = box.count"
    ),
)
def test_closed_drivers_with_no_count_of_turns_have_the_frames_offset(job, body):
    first, second, third = driven(job, body)
    assert first == second == third
    assert first.turns is None and first.offset > job.loop.start


@cases(
    "body",
    hidden_step=stepping("t += zlib.crc32(b'')", "n += 1"),
    hidden_condition=stepping("if zlib.crc32(b''): t += 1", "n += 1"),
    attribute=stepping("t += box.count", "n += 1"),
    handler=stepping("try: zlib.crc32(b'')", "except ValueError: dt = 1.0", "t += dt", "n += 1"),
    closure=stepping("t += dt", "n += 1", "box.read = lambda: dt"),
    sets_nothing=stepping("n += 1"),
    ends_with_its_items=stepping(
        "t += dt", "next(rows)", "n += 1", first="t, dt, end, n, rows = 0, 0, 1, 0, iter(range(9))"
    ),
    no_limit=stepping(
        "n += 1", "if left: left -= 1", test="left is None or left > 0", first="left, n = None, 0"
    ),
    limit_of_zero=stepping(
        "n += 1", "if most: left -= 1", test="most == 0 or left > 0", first="most = left = n = 0"
    ),
    constant_flag=stepping("n += 1", "go = not dry", test="go", first="go, dry, n = 1, 0, 0"),
    helper_raises=stepping(
        "t += dt", "check()", "n += 1",
        first="t, dt, end, n = 0, 0, 1, 0\ndef check():\n if box.done: raise EOFError",
    ),
    endless_limit=stepping("n += 1", "left -= 1", test="left > 0", first="left, n = 1e999, 0"),
    shared_list=stepping(
        "todo.append(todo.pop())", "n += 1", test="todo", first="box.todo = todo = [7]\nn = 0"
    ),
    lent_list=stepping(
        "todo.append(todo.pop())", "sink.writelines(todo)", "n += 1", test="todo",
        first="todo, n = [''], 0",
    ),
)  # fmt: skip
def test_drivers_are_not_closed_if_anything_else_may_move_them(job, body):
    assert driven(job, body) == (None,) * 3


def test_a_token_that_a_call_is_given_back_drives_its_loop(job):
    given = """
        def fetch(token):
            zlib.crc32(b"")
            box.count += 1
            return box.count, {"a": "b", "b": "a"}[token]
    """
    body = "token = 'a'\nwhile token:\n page, token = fetch(token)\n turn.wait()"
    first, second, third = driven(job, body, given)
    assert first == third != second
    assert first.turns is None


def test_a_state_machines_step_is_given_no_token(job):
    given = "def step(state): return zlib.crc32(b'') or {'head': 'body', 'body': 'head'}[state]"
    body = "state = 'head'\nwhile state != 'done':\n state = step(state)\n turn.wait()"
    assert driven(job, body, given) == (None,) * 3


def test_a_count_that_a_closure_raises_too_is_not_of_its_turns(job):
    first = "t, dt, end, n = 0, 0, 1, 0\ndef batch():\n nonlocal n\n n += 1"
    drivers = job.start(stepping("t += dt", "n += 1", "batch()", first=first)).loop.drivers
    assert drivers.is_closed and drivers.turns is None


def test_closed_drivers_differ_between_calls_that_are_given_other_values(job):
    given = "def run(weight):\n left = 1\n while left:\n  turn.wait()\n  left -= 1"
    first, second, third = driven(job, "list(map(run, [0.5, 0.25, 0.5]))", given)
    assert first.digest == third.digest != second.digest


def test_a_long_text_that_is_rewritten_is_not_read_whole(job):
    body = "text = 'a' * {}\nwhile True:\n text = text.replace('b', 'c', 1)\n turn.wait()"
    found = [Effect.HIDDEN in job.start(body.format(size)).loop.effects for size in (512, 513)]
    assert found == [False, True]


def test_a_count_that_outlives_the_call_is_not_of_its_turns(job):
    inner = textwrap.indent(stepping("t += dt", "n += 1", first="t, dt, end = 0, 0, 1"), " ")
    job.start(f"n = 0\ndef inner():\n nonlocal n\n{inner}inner()")
    assert job.loop.drivers.is_closed and job.loop.drivers.turns is None


@pytest.mark.parametrize("items", ["todo", "enumerate(todo)", "range(9)", "dict.fromkeys('abcd')"])
def test_an_inner_loop_advances_even_if_its_list_grows(job, items):
    inner = f"for _ in {items}:\n  todo += [1, 2]\n  turn.wait()"
    body = f"t, todo = 1.0, [1]\nwhile t > 0.1:\n {inner}\n t /= 2"
    first, second, third = (drivers.advance for drivers in driven(job, body))
    assert first + 2 == second + 1 == third


def test_the_number_of_an_item_that_is_waited_for_does_not_make_it_new(job):
    given = """
        def stream():
            while True:
                yield os.path.exists("absent") or box.status
                turn.wait()
    """
    first = job.start("for n, item in enumerate(stream()): pass", given).loops[0].taken
    assert job.step().loops[0].taken == first
    assert job.step("box.status = 'b'").loops[0].taken != first


def test_equal_rows_that_are_worked_on_differ_by_their_numbers(job):
    job.start("for n, row in enumerate(io.StringIO('a\\n' * 9)): turn.wait()")
    assert job.changes() == {"taken"}


def test_a_match_differs_by_its_text_and_its_span(job):
    given = """
        import re
        pairs = [("a", "ab"), ("a", "ab"), ("b", "ab"), ("a", "ac")]
        matches = map(re.search, *zip(*pairs))
    """
    job.start("for found in itertools.chain(matches): turn.wait()", given)
    assert [job.changes() for _ in range(3)] == [set(), {"taken"}, {"taken"}]


def test_arguments_tell_one_call_from_the_next(job):
    given = "def handle(name, started): turn.wait()"
    first = job.start("for name in 'aab': handle(name, time.time())", given).state
    assert job.step().state.arguments == first.arguments != 0
    assert job.step().state.arguments != first.arguments


def test_nested_loops_are_outermost_first(job, in_function):
    body = """
        while True:
            for epoch in range(3):
                batch = 0
                while batch < 2:
                    turn.wait()
                    batch += 1
            print(file=sink)
    """

    def lefts():
        return [{each.left for each in loop.countdowns} for loop in job.loops]

    outer, middle, inner = job.start(body, in_function=in_function).loops
    assert outer.start < middle.start < inner.start
    assert (outer.is_endless, middle.is_finite) == (True, True)
    assert Effect.PRINTS in outer.effects and Effect.PRINTS not in middle.effects
    assert lefts() == [set(), {2}, {2}]
    job.step()
    assert lefts() == [set(), {2}, {1}]
    job.step()
    assert lefts() == [set(), {1}, {2}]
    assert [loop.start for loop in job.loops] == [outer.start, middle.start, inner.start]


def test_a_loop_inside_an_endless_one_can_end(job):
    body = """
        while True:
            zlib.crc32(b"")
            for _ in range(6):
                if box.done:
                    break
                turn.wait()
    """
    outer, inner = job.start(body).loops
    assert (outer.is_endless, outer.effects) == (True, (Effect.YIELDS, Effect.HIDDEN))
    assert (inner.is_endless, inner.effects) == (False, (Effect.YIELDS,))
    assert inner.countdowns == (Countdown(left=5, is_retry=True),)


def test_a_frame_is_only_in_the_loop_where_it_stands(job):
    job.start("for _ in 'a': turn.wait()\nturn.wait()\nwhile True: turn.wait()")
    assert job.loop.is_finite
    assert job.step().loops == []
    assert job.step().loop.is_endless


def test_a_comprehension_counts_down(job):
    assert job.start("[turn.wait() for _ in range(5)]").left == {4}
    assert job.step().left == {3}


@cases(
    "generator",
    for_="for n in range(5): yield 0",
    while_="n = 1\n while n < 5:\n  yield 0\n  n += 1",
)
def test_a_generator_lends_its_countdown(job, generator):
    job.start("for item in items(): turn.wait()", f"def items():\n {generator}")
    assert job.left == {4}
    assert job.step().left == {3}


def test_what_a_generator_fetches_is_taken_and_what_it_counts_is_not(job):
    given = """
        inbox = queue.SimpleQueue()
        inbox.put("a")
        def fetched():
            while True: yield inbox.get()
        def counted(n=0):
            while True:
                n += 1
                yield n
    """
    job.start("for item in fetched(): turn.wait()", given)
    assert [job.changes(f"inbox.put({item!r})") for item in "ab"] == [set(), {"taken"}]
    assert job.start("for item in counted(): turn.wait()", given).changes() == set()


def test_each_asyncio_task_has_its_own_loops(job):
    given = """
        async def worker():
            for _ in range(5):
                await asyncio.sleep(0)
                await jobs.get()
        async def poller():
            while box.status != "done":
                await ticks.get()
        async def consumer():
            while True:
                item = await items.get()
        async def main():
            global jobs, ticks, items
            jobs, ticks, items = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()
            tasks = [asyncio.create_task(run()) for run in (worker, poller, consumer)]
            while True:
                for _ in range(3):
                    await asyncio.sleep(0)
                turn.wait()
    """

    def loops():
        found = {task.frames[-1].function: loops_of(task.frames) for task in job.thread.tasks}
        return [loop for name in ("worker", "poller", "consumer") for loop in found[name]]

    job.start("asyncio.run(main())", given)
    worker, poller, consumer = loops()
    assert job.thread.task_count == 4
    assert worker.countdowns == (Countdown(left=4),)
    assert consumer.is_endless and consumer.is_taking
    job.step("ticks.put_nowait(0)")
    assert loops() == [worker, poller, consumer]
    job.step("box.status = 'running'; jobs.put_nowait(0); items.put_nowait('a')")
    later = loops()
    assert later[0].countdowns == (Countdown(left=3),)
    assert later[1].awaited != poller.awaited
    assert later[2].taken != consumer.taken


@cases(
    ("call", "is_unknown"),
    known=("os.read(out, 1)", False),
    unknown=("os.readv(out, [bytearray(1)])", True),
)
def test_a_thread_in_a_native_call_of_which_nothing_is_known(job, call, is_unknown):
    job.start(f"turn.wait()\n{call}\nturn.wait()", "out, into = os.pipe()")
    job.subject.run("job.release()")
    wait_for(lambda: job.look().thread.frames[0].line == 3, "the call")
    found = job.look().thread.in_unknown_code
    job.subject.run("""job.run("os.write(into, b'x')"); job.await_rest()""")
    assert found == is_unknown


@cases(
    ("line", "call", "release"),
    block=("with box.held: pass", "_thread.lock.__enter__", "box.held.release()"),
    renamed=("take()", "_thread.lock.acquire", "box.held.release()"),
    queue=("inbox.get()", "_queue.SimpleQueue.get", "inbox.put(None)"),
    iterated=("for _ in iter(inbox.get, None): pass", "_queue.SimpleQueue.get", "inbox.put(None)"),
)
def test_a_thread_is_known_by_what_it_calls_however_that_is_spelled(job, line, call, release):
    given = """
        import threading
        box.held, inbox = threading.Lock(), queue.SimpleQueue()
        (take := box.held.acquire)()
    """
    job.start(f"turn.wait()\n{line}\nturn.wait()", given)
    job.subject.run("job.release()")
    wait_for(lambda: job.look().thread.frames[0].line == 3, "the call")
    found = job.look().thread.calls
    job.subject.run(f"job.run({release!r}); job.await_rest()")
    assert call in found


def test_a_librarys_own_task_has_only_its_loops_read(job):
    given = """
        async def main():
            task = asyncio.create_task(asyncio.Queue().get())
            await asyncio.sleep(0)
            turn.wait()
    """
    tasks = job.start("asyncio.run(main())", given).thread.tasks
    (get,) = (f for task in tasks for f in task.frames if f.function.endswith("get"))
    assert len(get.state.loops) == 1 and get.state.digest == 0


def test_none_of_the_jobs_values_is_in_the_stack(job):
    given = """
        inbox, box.status = queue.SimpleQueue(), "hunter2 in an attribute"
        table = {"hunter2 as a key": b"hunter2 in bytes"}
        inbox.put("hunter2 from a queue")
        def log_in(password, pin):
            while table["hunter2 as a key"].startswith(b"hunter2") and box.status != password:
                item = inbox.get()
                reply = zlib.decompress(zlib.compress(b"hunter2 in a reply"))
                turn.wait()
    """
    job.start("log_in('hunter2 as an argument', 918273645)", given)
    stack = read_stack(sample_of(job.subject.pid), native=False, deadline=PATIENCE)
    (loop,) = (loop for thread in stack.threads for loop in loops_of(thread.frames))
    assert loop.awaited and loop.taken and loop.received
    encoded = msgspec.json.encode(stack)
    assert b"hunter2" not in encoded and b"918273645" not in encoded


@pytest.fixture
def old_python():
    if not (paths := [path for path, minor in installed().items() if minor == 8]):
        pytest.skip("Python 3.8 is not installed")
    return paths[0]


def test_an_unknown_interpreter_is_left_to_py_spy(sandbox, old_python):
    script = sandbox.write(
        "old.py", "import os\ndef rest(): os.write(1, b'\\n'); os.read(0, 1)\nrest()"
    )
    process = sandbox.start(old_python, script, stdout=subprocess.PIPE)
    process.stdout.readline()
    sample, reader = sample_of(process.pid), StackReader()
    assert reader.read_states(sample) is None
    assert reader.obstacle == "Python 3.8 is not supported"
    (thread,) = read_stack(sample, native=False, deadline=PATIENCE).threads
    assert [frame.function for frame in thread.frames] == ["rest", "<module>"]
    assert not thread.has_state


def test_doctor_says_which_interpreter_is_left_to_py_spy(sandbox, old_python):
    (python := sandbox.folder / "python").symlink_to(old_python)
    path = f"{sandbox.folder}{os.pathsep}{sandbox.environment['PATH']}"
    lines = sandbox.run(HANGWATCH, "doctor", env={"PATH": path}).stdout.splitlines()
    note = f"note loop states of {python}: Python 3.8 is not supported; py-spy and counters"
    assert any(line.startswith(note) for line in lines), lines
    assert any(line.startswith("ok   loop states of ") for line in lines), lines
