"""Timing steps and finding the last rank, from made-up glimpses."""

import random
from types import SimpleNamespace

import pytest

from hangwatch.cpython.model import Position
from hangwatch.explain.pace import stop_text
from hangwatch.judge.pace.lulls import Lulls
from hangwatch.judge.pace.profile import Profile
from hangwatch.judge.pace.steps import LoopTimer
from hangwatch.judge.pace.unit_pace import UnitPace
from hangwatch.observe.stack_model import Glimpse, StackFrame, Strand

C10D = "/env/site-packages/torch/distributed/distributed_c10d.py"


def loop(step, total=None, start=0):
    left = None if total is None else total - step - 1
    return Position(start=start, line=start + 1, step=step, left=left, total=total)


def frame(*positions, function="train", file="train.py", line=9):
    return StackFrame(function=function, file=file, line=line, positions=positions)


def moments(seconds, gap, seed=0):
    rng, now = random.Random(seed), 0.0
    while (now := now + gap * rng.uniform(0.6, 1.4)) < seconds:
        yield now


def timed(at, seconds, gap, seed=0):
    timer = LoopTimer()
    for now in moments(seconds, gap, seed):
        timer.see([(frame(*at(now)), True)], now)
    return timer


@pytest.mark.parametrize("each", [1e-5, 0.02, 1, 6, 40])
@pytest.mark.parametrize("gap", [0.25, 2.5, 16])
def test_steps_are_timed_however_they_compare_with_the_gap_between_glimpses(each, gap):
    [found] = timed(lambda now: [loop(int(now / each), 10**9)], 600, gap).telling()
    assert found.step_seconds == pytest.approx(each, rel=0.1)
    assert found.seconds_left == pytest.approx(10**9 * each - 600, rel=0.11)


def test_a_counter_that_is_often_misread_keeps_its_pace():
    for seed in range(50):
        rng, timer = random.Random(seed), LoopTimer()
        for now in moments(20, 0.25, seed):
            step = rng.choice([10**10, 7]) if rng.random() < 0.2 else int(now * 2e6)
            timer.see([(frame(loop(step)), True)], now, is_running=True)
        [found] = timer.telling()
        assert found.step_seconds == pytest.approx(5e-7, rel=0.1), seed
        assert found.position.step == pytest.approx(4e7, rel=0.1), seed


@pytest.mark.parametrize("gap", [0.25, 2.5])
def test_a_loop_that_counts_items_in_batches_is_timed_by_the_batch(gap):
    [found] = timed(lambda now: [loop(32 * int(now / 8), 3200)], 100, gap).telling()
    assert (found.stride, found.longest_turn) == (32, pytest.approx(8, rel=0.4))
    assert found.seconds_left == pytest.approx(700, rel=0.1)


def test_a_pause_is_usual_once_the_unit_has_twice_gone_on_after_one_as_long():
    lulls, usual = Lulls(), []
    for now in range(60):
        lulls.follow({"unit": max(at for at in (0, 30, 36, 42) if at <= now)}, now)
        usual.append(lulls.usual("unit"))
    assert (usual[35], usual[36], usual[59]) == (0, 5, 5)


def test_one_step_is_not_enough_to_time():
    [found] = timed(lambda now: [loop(int(now / 6), 1000)], 11, 0.25).telling()
    assert (found.position.step, found.step_seconds, found.seconds_left) == (1, None, None)


def test_the_pace_is_the_recent_one():
    timer = timed(lambda now: [loop(int(min(now, 100) * 10 + max(now - 100, 0)))], 400, 0.25)
    assert timer.telling()[0].step_seconds == pytest.approx(1, rel=0.05)


def test_a_slow_outer_loop_is_named_beside_the_inner_one_that_is_timed():
    inner, outer = timed(lambda now: [loop(0, 3), loop(int(now), 500, 4)], 30, 0.25).telling()
    assert (inner.position.total, outer.position.total, outer.step_seconds) == (500, 3, None)


def test_an_inner_loop_keeps_its_pace_from_one_epoch_to_the_next():
    def at(now):
        return [loop(int(now // 20), 9), loop(int(now % 20), 20, 4)]

    outer, inner = timed(at, 100, 0.25).telling()
    assert (outer.step_seconds, inner.step_seconds) == pytest.approx((20, 1), rel=0.05)


@pytest.mark.parametrize("length", [3, 100, 10_000])
def test_a_loop_that_starts_again_between_glimpses_gets_no_pace(length):
    for seed in range(100):
        rng = random.Random(seed)
        timer = timed(lambda _, rng=rng: [loop(rng.randrange(length), length)], 8, 0.25, seed)
        assert not any(each.step_seconds for each in timer.current), seed


def profile(at, seconds, gap, seed=0):
    found = None
    for now in moments(seconds, gap, seed):
        glimpse = Glimpse(pid=1, strands=(Strand(id=1, frames=tuple(at(now))),))
        found.see(glimpse, "", now) if found else (found := Profile(glimpse, "", now))
    return found


def test_time_is_put_down_to_functions_and_what_came_before_the_loop_is_left_out():
    def at(now):
        if now < 60:
            return [frame(function="<module>", line=1)]
        inner = frame(function="load", line=2 + int(now * 7) % 2) if now % 2 < 1.5 else None
        return filter(None, [inner, frame(loop(int(now / 2))), frame(function="<module>", line=20)])

    spots = profile(at, 100, 0.25).worker.hot_spots()
    assert [spot.frame.function for spot in spots] == ["load", "train"]
    assert spots[0].share == pytest.approx(0.75, abs=0.08)


def pace_of(profiles, now=0):
    ranks = dict(enumerate(profiles))
    unit = SimpleNamespace(live=list(ranks), groups=[SimpleNamespace(live=list(ranks))])
    pace = UnitPace(None, unit, ranks, now)
    pace.timers = [each.loops for each in profiles]
    return pace


def rank(waiting, looks, seed):
    rng, collective = random.Random(seed), frame(function="all_reduce", file=C10D)
    return profile(
        lambda _: [collective] * (rng.random() < waiting) + [frame()], looks * 10, 10, seed
    )


@pytest.mark.parametrize(("count", "looks"), [(2, 12), (8, 12), (64, 12), (64, 100)])
def test_the_rank_that_does_not_wait_is_last(count, looks):
    ranks = [rank(0 if number == 1 else 0.9, looks, number) for number in range(count)]
    assert pace_of(ranks).stragglers == [1]


@pytest.mark.parametrize("waiting", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("looks", [3, 6, 20])
def test_of_many_alike_ranks_few_are_called_last_by_chance(waiting, looks):
    jobs = ([rank(waiting, looks, 64 * job + n) for n in range(64)] for job in range(10))
    assert sum(bool(pace_of(ranks).stragglers) for ranks in jobs) <= 1


def test_a_stall_is_placed_by_the_loop_that_stopped_and_not_by_one_that_counts_retries():
    def at(now):
        step = frame(loop(int(min(now, 60) / 6), 1000))
        return [frame(loop(int(now - 60)), function="retry"), step] if now > 60 else [step]

    assert stop_text(pace_of([profile(at, 180, 0.5)], 180), 120) == (
        "it stopped at step 10 of 1,000 in the loop at train.py:1; steps took 6s"
    )
