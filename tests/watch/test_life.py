"""Each transition of an incident's life, with no process and no clock."""

import signal

import pytest
from hypothesis import given, settings, strategies

from hangwatch.incident.model import Action
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.plan import Stage
from hangwatch.watch.life import (
    MAX_INTERRUPTS,
    Acted,
    Cancelled,
    Effect,
    FuseAnswered,
    HubEvent,
    JobCleared,
    Life,
    Match,
    Position,
    Sampled,
    SharedRanks,
    Stalled,
    advance,
)

ASK_FUSE, DESCRIBE, NOTE_AFTERMATH, RECORD, ANNOUNCE, TELL_PYTEST, END, INTERRUPT, CONCLUDE = Effect
KILL, REPORT = Decision(True, Reason.STALL_POLICY, "kill"), spare(Reason.STALL_POLICY, "report")
BLOWN = spare(Reason.FUSE, 5)
NEW = Life(is_dry_run=False)
PYTEST, CHILD = 10, 11
GENTLE, WHOLE = Stage((CHILD,), signal.SIGURG, PYTEST), Stage((PYTEST, CHILD))
IN_CALL = Position(attempt=1, phase="call", stack="a")
IN_TEARDOWN = Position(attempt=1, phase="teardown", stack="a")
NEXT_TEST = Position(attempt=2, phase="setup", stack="b")
MOVING_RANKS = SharedRanks(can_recover=True, are_alive=True, hub_finds_stall=False)


def action(outcome, pid=CHILD):
    return Action(pid=pid, signal=None if outcome == "kept" else "SIGTERM", outcome=outcome)


def sampled(progress_at=0.0, **fields):
    """Of a unit that went quiet at 0, and was found stalled at 20."""
    verdict = {"quiet_since": 0.0, "stall_timeout": 20.0, "was_overdue": False}
    return Sampled(progress_at=progress_at, **verdict | fields)


def kill(life, match, stages=(WHOLE,), objection=None):
    stalled = Stalled(match, KILL, stages)
    assert advance(life, stalled, 20) == (life, [ASK_FUSE])
    return advance(life, FuseAnswered(stalled, objection), 20)


def reported():
    return advance(NEW, Stalled(Match.NEW, REPORT), 20)[0]


def recovered():
    return advance(reported(), sampled(None), 21)[0]


def acted(*actions):
    return advance(kill(NEW, Match.NEW)[0], Acted(actions), 20)


def spared(*actions, interrupt=signal.SIGURG):
    life, _ = kill(NEW, Match.NEW, (GENTLE, WHOLE))
    life, effects = advance(life, Acted(actions, IN_CALL, interrupt), 20)
    assert (life.status, effects) == ("ending", [])
    return life


def test_a_spared_stall_is_reported_once():
    life, effects = advance(NEW, Stalled(Match.NEW, REPORT), 20)
    assert effects == [DESCRIBE, RECORD, ANNOUNCE]
    assert (life.is_open, life.status, life.decision) == (True, "reported", REPORT)
    assert advance(life, Stalled(Match.SAME, REPORT), 21) == (life, [])
    assert advance(life, sampled(), 21) == (life, [])


def test_a_stall_is_recorded_and_announced_and_then_ended():
    life, effects = kill(NEW, Match.NEW)
    assert (life.status, effects) == ("ending", [DESCRIBE, RECORD, ANNOUNCE, TELL_PYTEST, END])
    life, effects = advance(life, Acted((action("exited"),)), 21)
    assert (life.is_open, life.status, effects) == (False, "ended", [RECORD, CONCLUDE])
    assert (life.actions, life.acted_at) == ((action("exited"),), 21)


def test_a_reported_stall_can_be_ended_later_with_no_second_announcement():
    assert kill(reported(), Match.SAME)[1] == [DESCRIBE, RECORD, TELL_PYTEST, END]


def test_an_ending_that_failed_midway_is_tried_again_without_the_fuse():
    life, _ = kill(NEW, Match.NEW)
    assert advance(life, Stalled(Match.SAME, KILL, (WHOLE,)), 21)[1][-1] is END


def test_a_unit_that_went_before_any_signal_counts_as_ended():
    assert acted()[0].status == "ended"


@pytest.mark.parametrize(
    ("outcomes", "decision"),
    [(["kept"], spare(Reason.KEPT)), (["denied"], KILL), (["kept", "unkillable"], KILL)],
)
def test_an_ending_with_no_effect_stays_open_and_is_not_repeated(outcomes, decision):
    life, effects = acted(*map(action, outcomes))
    assert effects == [RECORD, CONCLUDE]
    assert (life.is_open, life.status, life.decision) == (True, "reported", decision)
    assert advance(life, Stalled(Match.SAME, KILL, (WHOLE,)), 30) == (life, [])


def test_the_fuse_holds_an_ending_back_until_it_agrees():
    life, effects = kill(NEW, Match.NEW, objection=BLOWN)
    assert effects == [DESCRIBE, RECORD, ANNOUNCE]
    assert (life.status, life.decision) == ("reported", BLOWN)
    assert kill(life, Match.SAME, objection=BLOWN) == (life, [])
    assert kill(life, Match.SAME)[1][-1] is END


def test_a_dry_run_asks_the_fuse_once_and_ends_nothing():
    life, effects = kill(Life(is_dry_run=True), Match.NEW)
    assert effects == [DESCRIBE, RECORD, ANNOUNCE]
    assert (life.status, life.decision) == ("reported", spare(Reason.DRY_RUN))
    assert advance(life, Stalled(Match.SAME, KILL, (WHOLE,)), 21) == (life, [])


def test_a_unit_has_recovered_once_it_has_worked_for_a_second():
    life, effects = advance(reported(), sampled(21), 21)
    assert (life.status, effects) == ("reported", [])
    life, effects = advance(life, sampled(22), 22)
    assert (life.is_open, life.status, effects) == (False, "recovered", [RECORD, CONCLUDE])


def test_work_does_not_clear_a_deadline_that_is_still_passed():
    life, _ = advance(reported(), sampled(21, was_overdue=True), 21)
    life, effects = advance(life, sampled(22, was_overdue=True, is_overdue=True), 22)
    assert (life, effects) == (reported(), [])


@pytest.mark.parametrize(
    ("was_killed", "status", "effects"),
    [(False, "recovered", [RECORD, CONCLUDE]), (True, "reported", [])],
)
def test_a_unit_that_is_gone_has_recovered_unless_it_was_killed(was_killed, status, effects):
    life, found = advance(reported(), sampled(None, was_killed=was_killed), 21)
    assert (life.is_open, life.status, found) == (False, status, effects)


def test_a_relapse_is_announced_only_if_it_is_ended():
    life, effects = advance(recovered(), Stalled(Match.RELAPSE, REPORT), 45)
    assert (life, effects) == (reported(), [DESCRIBE, RECORD])
    assert kill(recovered(), Match.RELAPSE)[1] == [DESCRIBE, RECORD, ANNOUNCE, TELL_PYTEST, END]


def test_an_aftermath_goes_through_the_fuse_again_and_adds_its_actions():
    ended, _ = acted(action("exited"))
    assert advance(ended, Stalled(Match.AFTERMATH, REPORT), 45) == (ended, [])
    assert kill(ended, Match.AFTERMATH, objection=BLOWN) == (ended, [])
    life, effects = kill(ended, Match.AFTERMATH)
    assert effects == [NOTE_AFTERMATH, RECORD, TELL_PYTEST, END]
    life, _ = advance(life, Acted((action("exited", PYTEST),)), 45)
    assert (life.status, [each.pid for each in life.actions]) == ("ended", [CHILD, PYTEST])


@pytest.mark.parametrize("position", [NEXT_TEST, None])
def test_an_interrupted_test_that_goes_on_or_exits_needs_no_more(position):
    life, effects = advance(spared(action("exited")), sampled(21, test=position), 21)
    assert (life.status, effects) == ("ended", [RECORD, CONCLUDE])
    interrupt = Action(pid=PYTEST, signal="SIGURG", outcome="interrupted")
    assert life.actions == (interrupt, action("exited"))


@pytest.mark.parametrize(
    ("life", "position", "is_busy", "is_overdue", "seconds"),
    [
        (spared(), IN_CALL, False, False, 3),
        (spared(), IN_CALL, True, False, 10),
        (spared(), IN_TEARDOWN, False, False, 20),
        (spared(), IN_TEARDOWN, True, True, 30),
        (spared(interrupt=None), IN_CALL, False, False, 3),
        (spared(action("exited"), interrupt=None), IN_CALL, False, False, 20),
    ],
)
def test_a_spared_test_that_stays_gets_the_next_stage(life, position, is_busy, is_overdue, seconds):
    def at(now):
        seen = sampled(now if is_busy else 0, test=position, is_overdue=is_overdue)
        return advance(life, seen, now)

    assert at(20 + seconds - 0.1) == (life, [])
    later, effects = at(20 + seconds)
    assert (later.stages, effects) == ((WHOLE,), [END])
    later, _ = advance(later, Acted((action("exited", PYTEST),)), 20 + seconds)
    assert (later.status, later.test) == ("ended", None)
    survived = [each.pid for each in later.actions if each.outcome == "survived"]
    assert survived == ([PYTEST] if life.test.interrupt else [])


@pytest.mark.parametrize(("position", "then"), [(IN_CALL, [END]), (NEXT_TEST, [RECORD, CONCLUDE])])
def test_a_later_stage_that_failed_is_tried_again_unless_the_test_has_gone_on(position, then):
    life, effects = advance(spared(), sampled(test=IN_CALL), 30)
    assert effects == [END]
    assert advance(life, sampled(test=position), 31)[1] == then


def test_a_teardown_that_works_is_given_all_the_time_it_needs():
    assert advance(spared(), sampled(999, test=IN_TEARDOWN), 999) == (spared(), [])


@pytest.mark.parametrize(
    ("interrupt", "repeats"), [(signal.SIGURG, MAX_INTERRUPTS - 1), (signal.SIGINT, 0)]
)
def test_a_test_that_sticks_in_new_places_is_interrupted_a_few_times(interrupt, repeats):
    life, effects = spared(interrupt=interrupt), []
    for turn in range(1, repeats + 2):
        life, found = advance(life, sampled(test=Position(1, "call", turn)), 20 + 3 * turn)
        effects += found
    assert effects == [INTERRUPT] * repeats + [END]


def test_a_cancelled_unit_is_recorded_and_ends_with_its_job():
    decision = Decision(True, Reason.CANCELLED, "SIGTERM")
    life, effects = advance(NEW, Cancelled(decision), 5)
    assert (life.status, effects) == ("reported", [DESCRIBE, RECORD, ANNOUNCE])
    life, effects = advance(life, JobCleared((action("exited"),)), 9)
    assert (life.status, life.decision, effects) == ("ended", decision, [RECORD])
    assert (life.is_open, life.actions) == (False, (action("exited"),))


def test_the_hubs_fuller_account_is_announced():
    assert advance(reported(), Stalled(Match.IMPROVED, REPORT), 21)[1][-1] is ANNOUNCE


def test_a_confirmed_stall_is_written_again_only_for_a_new_reason():
    doubt = Stalled(Match.CONFIRMED, spare(Reason.HUB_DOUBTS, "a node is silent"))
    life, effects = advance(reported(), doubt, 21)
    assert (life.decision, effects) == (doubt.decision, [DESCRIBE, RECORD])
    assert RECORD not in advance(life, doubt, 22)[1]


def test_the_hub_can_supersede_an_incident_or_reopen_it():
    life, effects = advance(reported(), HubEvent.SUPERSEDED, 21)
    assert (life.is_open, life.status, effects) == (False, "reported", [RECORD])
    assert advance(recovered(), HubEvent.REOPENED, 30) == (reported(), [RECORD])


@pytest.mark.parametrize(
    ("ranks", "recovers_at"),
    [
        (MOVING_RANKS, 27),
        (SharedRanks(can_recover=True, are_alive=False, hub_finds_stall=True), 22),
        (SharedRanks(can_recover=True, are_alive=True, hub_finds_stall=True), None),
        (SharedRanks(can_recover=False, are_alive=True, hub_finds_stall=False), None),
    ],
)
def test_shared_ranks_recover_only_when_they_keep_working_or_finish(ranks, recovers_at):
    life, found = reported(), None
    for now in range(21, 40):
        life, effects = advance(life, sampled(now, ranks=ranks), now)
        if effects:
            found = now
            break
    assert found == recovers_at


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(strategies.booleans(), strategies.randoms(use_true_random=True))
def test_no_signal_is_sent_before_the_fuse_agrees_and_the_ending_is_recorded(is_dry_run, random):
    life, written, fuse_agreed = Life(is_dry_run), None, False
    pending = []

    def next_event(now):
        if life.is_open and random.random() < 0.6:
            return sampled(
                random.choice([0, now, now, None]),
                test=random.choice([IN_CALL, IN_CALL, IN_TEARDOWN, NEXT_TEST, None]),
                ranks=random.choice([None, MOVING_RANKS]),
            )
        if life.is_open:
            matches = [Match.SAME, Match.CONFIRMED, *[Match.IMPROVED] * (life.acted_at is None)]
        else:
            matches = [Match.AFTERMATH if life.is_done_acting else Match.RELAPSE]
        match = random.choice(matches) if written else Match.NEW
        return Stalled(match, random.choice([KILL, REPORT]), (GENTLE, WHOLE))

    for now in range(20, 120):
        event = pending.pop() if pending else next_event(now)
        life, effects = advance(life, event, now)
        for effect in effects:
            if effect is ASK_FUSE:
                fuse_agreed = random.random() < 0.7
                pending.append(FuseAnswered(event, None if fuse_agreed else BLOWN))
            elif effect is RECORD:
                written = life
            elif effect in (END, INTERRUPT):
                assert fuse_agreed and not is_dry_run
                assert (written.status, written.decision) == ("ending", KILL)
            if effect is END:
                outcome = action(random.choice(["exited", "denied", "kept"]))
                test = IN_CALL if life.stages[0].must_move else None
                pending.append(Acted((outcome,), test, signal.SIGURG if test else None))
        if written:
            assert (written.status, written.decision) == (life.status, life.decision)
        if not life.is_open and not pending:
            fuse_agreed = False
