"""Each sign of progress, where it fires and where it does not, from constructed observations."""

import pytest
from msgspec.structs import replace

from hangwatch.cpython.model import Countdown, Drivers, FrameState, Loop
from hangwatch.judge.progress.activity import BULK_BYTES, Activity, transfers
from hangwatch.judge.progress.signs.circles import Circles
from hangwatch.judge.progress.signs.course import Course
from hangwatch.judge.progress.signs.deeds import NewDeeds
from hangwatch.judge.progress.signs.loops import HORIZON, RETRY_HORIZON, LoopAdvance
from hangwatch.judge.progress.signs.places import NewPlace
from hangwatch.judge.progress.signs.reading import MAX_SEEN, Level, Reading, Seen
from hangwatch.judge.progress.signs.states import NewState
from hangwatch.judge.progress.signs.trail import Trail
from hangwatch.libraries.rules import Effect
from hangwatch.linux.model import Blocked
from hangwatch.observe.model import Line, Probe, ThreadSample, Trace
from hangwatch.sameness import without_numbers, without_times

NOTHING = set()
SHORT_CYCLE = 10.0


def level(line=1, *loops, function="work", user=True, **state):
    file = "job.py" if user else "library.py"
    return Level(file, function, line, user, FrameState(loops=loops, **state))


def loop(*effects, left=None, is_retry=False, start=0, **facts):
    countdowns = () if left is None else (Countdown(left=left, is_retry=is_retry),)
    return Loop(start=start, effects=effects, countdowns=countdowns, **facts)


def readings(looks, every=1.0, **facts):
    """Each look is one level, or a list of them."""
    for count, look in enumerate(looks, 1):
        levels = tuple(look) if isinstance(look, list) else (look,)
        yield Reading(count * every, levels, SHORT_CYCLE, **facts)


def signs(detector, looks, **facts):
    return [detector.see(reading) for reading in readings(looks, **facts)]


def test_seen_forgets_only_its_oldest():
    seen = Seen()
    assert all(seen.add(number) for number in range(MAX_SEEN + 1))
    assert not seen.add(1)
    assert seen.add(0)


# Places


def test_a_new_line_is_a_new_place():
    assert signs(NewPlace(), [level(1), level(2)]) == [{Activity.FIRST_LOOK}, {Activity.NEW_PLACE}]


def test_a_line_seen_before_is_no_new_place():
    assert signs(NewPlace(), map(level, (1, 2, 1, 2, 2)))[2:] == [NOTHING] * 3


def test_a_running_thread_reaches_no_new_place():
    assert signs(NewPlace(), map(level, (1, 2, 3)), is_blocked=False)[1:] == [NOTHING] * 2


def test_a_line_in_a_library_is_a_place_once_the_thread_stays_there():
    looks = [[level(), level(line, user=False)] for line in (1, 2, 3, 3, 3)]
    assert signs(NewPlace(), looks)[1:] == [
        NOTHING, NOTHING, {Activity.SIDESTEP}, {Activity.NEW_PLACE},
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("then", "sign"), [(1, NOTHING), (2, {Activity.NEW_PLACE}), (3, {Activity.NEW_PLACE})]
)
def test_a_loops_rare_line_is_a_new_place_only_if_it_does_not_go_back(then, sign):
    assert signs(NewPlace(), map(level, (1, 1, 2, then)))[2:] == [{Activity.SIDESTEP}, sign]


def test_a_line_that_another_thread_has_reached_is_no_new_place():
    shared = Seen()
    assert signs(NewPlace(shared), map(level, (1, 2)))[1] == {Activity.NEW_PLACE}
    assert signs(NewPlace(shared), map(level, (1, 2)))[1] == NOTHING


# Loops


def advances(loops, **facts):
    """What each look after the first shows."""
    first, *later = signs(LoopAdvance(), (level(1, each) for each in loops), **facts)
    assert first == NOTHING
    return later


def test_a_falling_countdown_advances():
    assert advances(loop(left=left) for left in (9, 8, 0)) == [{Activity.COUNTDOWN}] * 2


def test_a_countdown_that_stands_or_rises_does_not():
    assert advances(loop(left=left) for left in (9, 9, 10, 11)) == [NOTHING] * 3


@pytest.mark.parametrize(("is_retry", "horizon"), [(True, RETRY_HORIZON), (False, HORIZON)])
def test_a_countdown_advances_only_if_its_end_is_in_sight(is_retry, horizon):
    def falling_to(left):
        return advances(loop(left=each, is_retry=is_retry) for each in (left + 1, left))

    assert falling_to(horizon) == [{Activity.COUNTDOWN}]
    assert falling_to(horizon + 1) == [NOTHING]


def test_a_countdown_that_soon_starts_again_is_one_turn_of_a_wait():
    assert advances(loop(left=left) for left in (2, 1) * 4)[1:] == [NOTHING] * 6


def test_a_countdown_that_starts_again_after_a_long_time_advances():
    found = advances((loop(left=left) for left in (2, 1, 2, 1)), every=SHORT_CYCLE)
    assert found == [{Activity.COUNTDOWN}, NOTHING, {Activity.COUNTDOWN}]


@pytest.mark.parametrize(("outer_left", "expected"), [(4, {Activity.COUNTDOWN}), (5, NOTHING)])
def test_an_inner_loop_counts_afresh_only_if_the_outer_has_advanced(outer_left, expected):
    lefts = [(5, 2), (5, 1), (outer_left, 2), (outer_left, 1)]
    looks = [level(1, loop(left=outer), loop(left=inner, start=8)) for outer, inner in lefts]
    assert signs(LoopAdvance(), looks)[-1] == expected


DIGESTS = [
    ("awaited", Activity.EXIT_TEST),
    ("taken", Activity.TAKEN),
    ("received", Activity.RECEIVED),
]


@pytest.mark.parametrize(("digest", "sign"), DIGESTS)
def test_a_new_value_advances_a_loop(digest, sign):
    assert advances(loop(**{digest: value}) for value in (1, 2, 3)) == [{sign}] * 2


@pytest.mark.parametrize("digest", dict(DIGESTS))
def test_a_value_seen_before_does_not(digest):
    assert advances(loop(**{digest: value}) for value in (1, 2, 2, 1, 2))[1:] == [NOTHING] * 3


def test_a_loop_that_waits_for_items_only_receives_them():
    assert advances(loop(taken=value, is_taking=True) for value in (1, 2)) == [{Activity.RECEIVED}]


@pytest.mark.parametrize(
    ("is_one_of_many", "is_endless", "expected"),
    [(True, True, NOTHING), (True, False, {Activity.RECEIVED}), (False, True, {Activity.RECEIVED})],
)
def test_an_endless_task_among_many_is_a_monitor(is_one_of_many, is_endless, expected):
    loops = (loop(received=value, is_endless=is_endless) for value in (1, 2))
    assert advances(loops, is_one_of_many=is_one_of_many) == [expected]


@pytest.mark.parametrize(("user", "expected"), [(True, {Activity.RECEIVED}), (False, NOTHING)])
def test_a_librarys_loop_receives_nothing_while_it_waits_for_an_item(user, expected):
    looks = [level(1, loop(received=n, is_taking=True), user=user) for n in (1, 2)]
    assert signs(LoopAdvance(), looks)[1] == expected


def test_one_function_called_from_two_lines_has_two_loops():
    looks = [[level(line), level(1, loop(left=9 - line), function="wait")] for line in (1, 2)]
    assert signs(LoopAdvance(), looks) == [NOTHING] * 2


def calls(*pairs):
    """Each pair is the caller's digest and the callee's arguments."""
    looks = ([level(digest=a), level(function="handle", arguments=b)] for a, b in pairs)
    return signs(LoopAdvance(), looks)


def test_new_arguments_from_a_caller_that_shows_no_change_are_received():
    assert calls((1, 1), (1, 2)) == [NOTHING, {Activity.RECEIVED}]


def test_old_arguments_and_those_of_a_counting_caller_are_not():
    assert calls((1, 1), (1, 1), (2, 2), (3, 3)) == [NOTHING] * 4


# States


def test_a_state_not_seen_before_is_new():
    looks = [level(digest=digest) for digest in (1, 2, 3)]
    assert signs(NewState(), looks) == [{Activity.NEW_STATE}] * 3


def test_a_state_seen_before_is_not_new_on_another_line():
    looks = [level(line, digest=digest) for line, digest in enumerate((1, 2, 1, 2))]
    assert signs(NewState(), looks)[2:] == [NOTHING] * 2


def test_a_thread_that_has_not_run_has_no_new_state():
    assert signs(NewState(), [level(digest=1), level(digest=2)], has_run=False) == [NOTHING] * 2


def spin_after(looks, *, is_moving=True):
    detector = NewState()
    signs(detector, looks, is_blocked=False, is_moving=is_moving)
    return detector.spin


def turns(around, digests, steady=None):
    return [level(1, around, digest=digest, steady=steady or digest) for digest in digests]


@pytest.mark.parametrize("effects", [(), (Effect.PRINTS,)])
def test_a_loop_that_comes_back_to_its_states_is_a_livelock(effects):
    spin = spin_after(turns(loop(*effects), (1, 2, 1, 2)))
    assert (spin.since, spin.polls, spin.is_confirmed) == (2.0, False, True)


def test_a_loop_that_counts_is_no_livelock():
    spin = spin_after(turns(loop(), (1, 2, 3, 4), steady=1))
    assert (spin.since, spin.is_confirmed) == (4.0, False)


def test_one_long_operation_is_no_livelock():
    assert not spin_after(turns(loop(), (1, 1, 1, 1)), is_moving=False).is_confirmed


@pytest.mark.parametrize(
    "around",
    [
        loop(is_finite=True),
        loop(Effect.YIELDS, is_timed=True),
        loop(Effect.CLOCK),
        loop(Effect.RANDOM),
        loop(Effect.RANDOM, Effect.ASKS),
        loop(Effect.HIDDEN),
        loop(Effect.HIDDEN, Effect.YIELDS),
    ],
)
def test_a_loop_that_may_end_or_hide_work_does_not_spin(around):
    assert spin_after(turns(around, (1, 1, 1, 1))) is None


def test_a_thread_in_no_loop_does_not_spin():
    assert spin_after([level(digest=1, steady=1)] * 4) is None


@pytest.mark.parametrize("effect", [Effect.YIELDS, Effect.ASKS, Effect.TAKES])
def test_a_loop_polls_whatever_it_counts(effect):
    spin = spin_after(turns(loop(effect, Effect.CLOCK), (1, 2, 3), steady=1), is_moving=False)
    assert (spin.since, spin.polls, spin.is_confirmed) == (1.0, True, True)


def test_a_loop_that_sleeps_between_new_states_does_not_poll():
    assert not spin_after(turns(loop(Effect.YIELDS), (1, 2, 3, 4))).is_confirmed


def test_one_new_state_between_old_ones_was_torn():
    spin = spin_after(turns(loop(), (1, 1, 1, 9, 1)))
    assert (spin.since, spin.is_confirmed) == (1.0, True)


@pytest.mark.parametrize("then", [8, 9])
def test_a_new_state_that_stays_or_leads_on_was_not(then):
    spin = spin_after(turns(loop(), (1, 1, 1, 9, then)))
    assert (spin.since, spin.is_confirmed) == (5.0, False)


def test_an_outer_loop_may_excuse_an_inner_one_only_if_that_has_several_states():
    def nested(digests):
        return [level(1, loop(Effect.HIDDEN), loop(start=8), digest=each) for each in digests]

    assert spin_after(nested((1, 2, 1, 2))) is None
    assert spin_after(nested((1, 1, 1, 1))).is_confirmed


# Circles


def driven(digest, turns=None):
    return level(1, loop(Effect.HIDDEN, drivers=Drivers(digest=digest, turns=turns)))


def circle_after(looks):
    detector = Circles()
    signs(detector, looks)
    return detector.found and (detector.found.since, detector.found.is_closed)


def test_closed_drivers_that_stand_through_a_whole_turn_are_a_circle():
    assert circle_after(driven(1, turns) for turns in (0, 1)) is None
    assert circle_after(driven(1, turns) for turns in (0, 1, 2)) == (1.0, True)


@pytest.mark.parametrize(
    "looks",
    [
        [driven(1, 5)] * 9,
        [driven(n, n) for n in range(9)],
        [driven(1, turns) for turns in (0, 1) * 4],
        [driven(1, 0), driven(1, 1), level(2), driven(1, 2), driven(1, 3)],
    ],
    ids=["one_long_turn", "advancing", "run_again", "left_in_between"],
)
def test_other_closed_drivers_are_no_circle(looks):
    assert circle_after(looks) is None


def uncounted(offset, digest=1, advance=None, **state):
    return level(1, loop(drivers=Drivers(digest=digest, offset=offset, advance=advance)), **state)


def test_closed_drivers_with_no_count_are_a_circle_once_the_frame_goes_back_twice():
    assert circle_after(map(uncounted, (2, 4, 2, 4, 6, 6))) is None
    assert circle_after(map(uncounted, (2, 4, 2, 4, 2))) == (1.0, True)


def test_an_inner_loop_that_starts_again_shows_a_new_turn():
    def looks(*advances):
        return [uncounted(8, advance=n) for n in advances]

    assert circle_after(looks(0, 1, 2, 3)) is None
    assert circle_after(looks(2, 1, 3, 2)) == (1.0, True)
    assert circle_after(looks(2, None, 2, None, 2)) == (1.0, True)
    assert circle_after(looks(None, None, None, None)) is None


@pytest.mark.parametrize(
    "look",
    [
        lambda n: uncounted(9 - n, n % 2),
        lambda n: uncounted(9 - n, arguments=n),
        lambda n: [level(digest=n), uncounted(9 - n)],
        lambda n: [level(1, loop(left=9 - n, is_finite=True)), uncounted(9 - n)],
        lambda n: [level(1, loop(Effect.HIDDEN)), uncounted(9 - n)],
    ],
    ids=["two_values", "new_arguments", "new_caller", "next_item", "caller_may_repeat_it"],
)
def test_a_loop_with_no_count_that_may_have_been_run_again_is_no_circle(look):
    assert circle_after(map(look, range(9))) is None


def test_a_counted_loop_is_another_in_each_turn_of_its_caller():
    def looks(step):
        return [[level(1, loop(left=9 - n * step, is_finite=True)), driven(1, n)] for n in range(6)]

    assert circle_after(looks(0)) is not None
    assert circle_after(looks(1)) is None


def test_a_loop_with_no_count_that_a_library_calls_back_is_no_circle():
    def looks(is_user):
        return [[level(), level()._replace(user=is_user), uncounted(9 - n)] for n in range(9)]

    assert circle_after(looks(True)) is not None
    assert circle_after(looks(False)) is None


def test_tokens_are_a_circle_only_if_they_come_round():
    assert circle_after(map(driven, (1, 2, 1, 2))) == (2.0, False)
    assert circle_after(map(driven, (1, 1, 1, 1))) is None
    assert circle_after(map(driven, (1, 2, 1, 2, 3))) is None


# Trails


def trail(*loops):
    found = Trail()
    found.extend(level(1, each) for each in loops)
    return found


def test_a_run_gets_further_only_by_a_record_or_a_new_item():
    earlier = trail(loop(left=9), loop(left=5))
    assert not trail(loop(left=7)).goes_beyond(earlier)
    assert trail(loop(left=4)).goes_beyond(earlier)
    assert trail(loop(left=7, taken=1)).goes_beyond(earlier)


def test_a_run_gets_no_further_by_the_clock():
    assert not trail(loop(left=4, is_timed=True)).goes_beyond(trail(loop(left=5, is_timed=True)))


# Deeds


def trace(calls=9, **facts):
    return Trace(pid=1, tid=1, calls=calls, **facts)


def deeds(*traces, detector=None):
    detector = detector or NewDeeds()
    return [detector.see(each, float(now)) for now, each in enumerate(traces, 1)]


def said(number, wording=1, is_output=True):
    return (Line(digest=number, wording=wording, is_output=is_output, text=f"try {number}"),)


def probe(target, *, succeeded=False, count=1, kind="path"):
    return Probe(kind=kind, target=target, succeeded=succeeded, count=count)


DEEDS = {
    "changed": Activity.CHANGED_FILES,
    "visited": Activity.SOUGHT_FILES,
    "sent": Activity.SENT,
    "received": Activity.ANSWERED,
}


@pytest.mark.parametrize(("kind", "sign"), DEEDS.items())
def test_a_new_deed_is_a_sign(kind, sign):
    assert deeds(trace(**{kind: (1,)}), trace(**{kind: (1, 2)})) == [NOTHING, {sign}]


@pytest.mark.parametrize("kind", DEEDS)
def test_a_repeated_deed_is_not(kind):
    assert deeds(trace(**{kind: (1, 2)}), trace(**{kind: (2, 1)})) == [NOTHING] * 2


def test_a_first_trace_needs_several_deeds_that_all_differ():
    assert deeds(trace(changed=(1, 2, 3))) == [{Activity.CHANGED_FILES}]
    assert deeds(trace(changed=(1, 2, 3, 1))) == [NOTHING]
    assert deeds(trace(visited=(1, 2, 3), received=(1, 2, 3))) == [NOTHING]


def test_data_that_flows_one_way_is_streamed():
    traces = trace(streamed_bytes=1), trace(socket_bytes=BULK_BYTES + 1)
    assert deeds(*traces) == [{Activity.STREAMED}] * 2


def test_a_trickle_or_a_large_poll_is_not_streamed():
    poll = trace(socket_bytes=BULK_BYTES + 1, sent=(1,), received=(2,))
    assert deeds(poll, poll, trace(socket_bytes=BULK_BYTES)) == [NOTHING] * 3


@pytest.mark.parametrize(
    ("is_output", "sign"), [(True, Activity.PRINTED), (False, Activity.LOGGED)]
)
def test_a_line_with_a_new_number_is_a_sign(is_output, sign):
    assert deeds(*(trace(lines=said(n, is_output=is_output)) for n in (1, 2))) == [NOTHING, {sign}]


def test_a_repeated_line_is_a_refrain():
    detector = NewDeeds()
    assert deeds(trace(lines=said(1)), trace(lines=said(1)), detector=detector) == [NOTHING] * 2
    assert (detector.refrain, detector.vain_since) == ("try 1", 1.0)


@pytest.mark.parametrize(
    "failure",
    [{"probes": (probe("/run/ready"),)}, {"failed_children": 1}, {"piped": (7, 7)}],
    ids=["probe", "child", "answer"],
)
def test_a_retry_needs_new_words_and_not_only_a_new_number(failure):
    detector, lines = NewDeeds(), (said(1), said(2), said(3, wording=2))
    found = deeds(*(trace(lines=each, **failure) for each in lines), detector=detector)
    assert found == [NOTHING, NOTHING, {Activity.PRINTED}]
    assert detector.is_retrying


@pytest.mark.parametrize(
    "probes",
    [
        (probe("/run/ready"),),
        (probe("/opt/bin/ls", count=3), probe("/bin/ls", succeeded=True)),
        (probe("any", kind="child", count=3),),
    ],
    ids=["once", "search_of_the_path", "reaping"],
)
def test_not_every_failed_call_is_a_retry(probes):
    detector = NewDeeds()
    deeds(trace(probes=probes), detector=detector)
    assert (detector.is_retrying, detector.vain_since) == (False, None)


def test_work_is_in_vain_until_something_new_is_done():
    detector = NewDeeds()
    deeds(trace(probes=(probe("/run/ready", count=2),)), trace(), trace(calls=0), detector=detector)
    assert detector.vain_since == 1.0
    detector.see(trace(changed=(1,)), 9.0)
    assert detector.vain_since is None


def test_an_empty_trace_says_nothing():
    detector = NewDeeds()
    assert deeds(trace(calls=0), trace(calls=0), detector=detector) == [NOTHING] * 2
    assert detector.vain_since is None


# The course of a thread and its tasks


def course(looks, **facts):
    detector = Course()
    return [detector.see(reading, {}, 0) for reading in readings(looks, **facts)]


def course_of_tasks(*looks):
    """Each look is the level of each task by its id, and the number of all tasks."""
    detector, thread = Course(), readings([level()] * len(looks))
    return [
        detector.see(reading, {task: (at,) for task, at in tasks.items()}, count)
        for reading, (tasks, count) in zip(thread, looks, strict=True)
    ][1:]


@pytest.mark.parametrize(("left", "expected"), [(4, {Activity.NEW_PLACE}), (5, NOTHING)])
def test_a_line_is_new_again_only_in_the_next_turn(left, expected):
    looks = [level(line, loop(left=n)) for line, n in ((1, 5), (2, 5), (1, left), (2, left))]
    assert course(looks)[-1] == expected


def test_the_lines_of_a_turn_that_only_received_are_worth_no_more():
    looks = [level(line, loop(received=n)) for line, n in ((1, 5), (2, 5), (1, 6), (2, 6))]
    assert course(looks)[1:] == [{Activity.NEW_PLACE}, {Activity.RECEIVED}, {Activity.RECEIVED}]


@pytest.mark.parametrize(
    ("effect", "is_blocked", "expected"),
    [
        (Effect.PRINTS, False, NOTHING),
        (Effect.YIELDS, False, {Activity.RECEIVED}),
        (Effect.PRINTS, True, {Activity.RECEIVED, Activity.EXIT_TEST}),
    ],
)
def test_new_values_in_a_running_spin_were_torn(effect, is_blocked, expected):
    looks = [
        level(1, loop(effect, awaited=n, received=n), digest=1, steady=1) for n in (1, 1, 1, 2)
    ]
    assert course(looks, is_blocked=is_blocked, is_moving=True)[-1] == expected


def test_a_task_advances_its_thread():
    looks = (({1: level(1, loop(left=left)), 2: level()}, 2) for left in (5, 4))
    assert course_of_tasks(*looks) == [{Activity.COUNTDOWN}]


def test_a_new_task_or_a_monitor_does_not():
    looks = (({0: level(1, loop(is_endless=True, received=n)), n: level(n)}, 2) for n in (1, 2, 3))
    assert course_of_tasks(*looks) == [NOTHING] * 2


def test_fewer_tasks_than_ever_are_a_countdown():
    assert course_of_tasks(({}, 9), ({}, 8), ({}, 7)) == [{Activity.COUNTDOWN}] * 2


def test_tasks_that_come_and_go_or_cannot_be_counted_are_not():
    assert course_of_tasks(*(({}, count) for count in (3, 4, 3, 0, 3))) == [NOTHING] * 4


# Sameness


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (b"2031-05-06 07:08:09,123 waiting", b"2031-05-07 11:12:13,456 waiting"),
        (b"2031-05-06T07:08:09.123456Z up", b"2031-05-06T07:08:10.5Z up"),
        (b"[06/05/2031 7:08] up", b"[07/05/2031 17:09] up"),
        (b"at 1935817689.25", b"at 1935817690.5"),
        (b'{"ms": 1935817689123}', b'{"ms": 1935817690456}'),
        (b"waited 9s", b"waited 10.5s"),
        (b"waited 59 seconds", b"waited 1 minute"),
        (b"<Job at 0x7f3a12bc40>", b"<Job at 0x7f3a12bd80>"),
        (b"id 123e4567-e89b-12d3-a456-426614174000", b"id 9f8e7d6c-5b4a-4321-8fed-cba987654321"),
    ],
)
def test_lines_that_differ_only_in_a_time_or_an_id_are_one(one, other):
    assert without_times(one) == without_times(other)


@pytest.mark.parametrize(
    "template",
    [
        b"step %d",
        b"%d/100",
        b"loss 0.%d",
        b"%d samples",
        b"%d MB",
        b"%d steps/s",
        b"07:08:09 row %d",
    ],
)
def test_other_numbers_make_a_new_line_with_the_same_wording(template):
    one, other = template % 17, template % 18
    assert without_times(one) != without_times(other)
    assert without_numbers(one) == without_numbers(other)


def test_other_words_make_a_new_wording():
    assert without_numbers(b"loading shard 1") != without_numbers(b"saving shard 1")


def inside_a_runner(*effects):
    return [level(1, loop(Effect.HIDDEN), user=False), level(2, loop(*effects), digest=7)]


def test_one_torn_look_does_not_restart_a_livelock():
    plain, torn = inside_a_runner(), inside_a_runner(Effect.HIDDEN)
    assert spin_after([plain] * 3 + [torn] + [plain]) == (1.0, False, frozenset(), True)


def test_a_loop_that_is_seen_in_its_hidden_part_starts_again_once_it_is_not():
    plain, hidden = inside_a_runner(), inside_a_runner(Effect.HIDDEN)
    assert spin_after([plain] * 3 + [hidden] * 2) is None
    assert spin_after([plain] * 3 + [hidden] * 2 + [plain] * 3).since == 6.0


@pytest.mark.parametrize(("read", "is_data"), [(0, True), (8, False)], ids=["line", "token"])
def test_eight_bytes_from_an_event_loop_are_data_unless_they_come_back(read, is_data):
    idle = Blocked(call="poll", reads=("anon_inode:[eventfd]",))
    before = ThreadSample(tid=1, name="node", state="S", blocked=idle)
    after = replace(before, written_bytes=8, write_calls=1, read_bytes=read, read_calls=read // 8)
    assert transfers(before, after) == [(Activity.WRITE, 8, 1)] * is_data
