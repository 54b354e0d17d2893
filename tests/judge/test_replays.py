"""Every case of the accuracy benchmark, from observations of its real processes."""

import itertools

import pytest

from benchmarks.accuracy.harness import Case, all_names, verdict_faults
from hangwatch.explain.decisions import decision_text
from hangwatch.judge.decision import Reason
from hangwatch.judge.judge import SUSPICION_SECONDS, Judge
from hangwatch.judge.policy import confidence, decide
from hangwatch.linux.model import Blocked
from hangwatch.observe.model import Look, Probe, Request, Snapshot, Trace
from tests.judge.replay import as_json, first_verdict, load, replace, verdict_of


@pytest.mark.parametrize("name", [name for name in all_names() if name.startswith("hung/")])
def test_a_hang_is_explained(name):
    incident = as_json(verdict_of(name))
    assert verdict_faults(Case.named(name), incident, load(name).marks) == [], incident["summary"]


@pytest.mark.parametrize("name", [name for name in all_names() if name.startswith("healthy/")])
def test_a_healthy_job_is_left_alone(name):
    recording = load(name)
    times = [seen.time for seen in recording.observations if isinstance(seen, Snapshot)]
    assert times[-1] - times[0] > min(recording.settings.stall_timeout, SUSPICION_SECONDS) + 2
    assert verdict_of(name) is None


@pytest.mark.parametrize(
    "name", ["dead_rank_is_certain", "flock_cycle_is_certain", "send_that_nobody_receives"]
)
def test_a_certain_hang_is_ended_before_the_timeout(name):
    verdict = verdict_of(f"hung/{name}")
    assert verdict.quiet < 20 < verdict.stall_timeout
    assert (confidence(verdict), decide(verdict, "auto").end) == ("certain", True)


@pytest.mark.parametrize(
    "name",
    [
        "polls_for_a_killed_child",
        "spawned_worker_never_starts",
        "library_awaits_a_stuck_callback_in_a_child",
        "idle_server_beside_a_stuck_sibling",
    ],
)
def test_a_guess_at_the_culprit_makes_no_hang_certain(name):
    verdict = verdict_of(f"hung/{name}")
    _, without_the_guess = verdict.graph.readings
    assert without_the_guess.ends != verdict.culprits
    assert not verdict.is_certain


def test_a_long_kernel_is_spared_only_while_somebody_needs_its_result():
    assert decide(verdict_of("hung/gpu_kernel_never_ends"), "auto").reason is Reason.LONG_KERNEL
    assert decide(verdict_of("hung/test_gpu_thread_blocks_exit"), "auto").end


def test_a_wait_with_its_own_deadline_inside_the_timeout_is_left_to_it():
    assert verdict_of("hung/dead_rank_is_certain", stall_timeout=3600) is None


def test_an_alarm_may_end_a_cycle_so_it_is_reported_early_but_not_ended():
    verdict = verdict_of("hung/flock_cycle_is_certain", lambda p: replace(p, catches_alarm=True))
    assert verdict.is_early
    assert not decide(verdict, "kill").end


def test_a_server_that_is_the_job_is_spared_while_it_accepts_connections():
    recording = load("hung/serves_in_the_foreground")

    def decision(accepted):
        observations = [
            replace(seen, traces=tuple(replace(each, accepted=accepted) for each in seen.traces))
            if isinstance(seen, Look)
            else seen
            for seen in recording.observations
        ]
        return decide(first_verdict(observations, recording.settings), "auto")

    assert decision(accepted=0).end
    assert decision(accepted=1).reason is Reason.UNSEEN_REQUESTS


def test_a_dead_rank_comes_with_its_status_and_last_error():
    incident = as_json(verdict_of("hung/dead_rank_is_certain"))
    assert "rank 0 exited with code 1: ImportError: cpu_adam_op.so" in incident["summary"]


def test_identical_stacks_are_grouped_and_the_culprits_line_is_given():
    incident = as_json(verdict_of("hung/collective_mismatch"))
    assert {"ranks 0, 2", "rank 1"} <= {group["label"] for group in incident["stack_groups"]}
    assert incident["culprits"][0]["frame"]["source"] == "dist.barrier()"
    assert "ranks 0, 2 waits" not in str(incident["evidence"])
    assert any("ranks 0, 2 wait in all_reduce" in line for line in incident["evidence"])


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("chatty_store_wait", {"RANK"}),
        ("each_rank_picks_its_own_port", {"`rank` in init_process_group()"}),
        ("ranks_numbered_only_by_argument", {"`n` in work()"}),
        (
            "rank_dies_before_it_has_a_number",
            {"`rank` in init_process_group()", "the only number left"},
        ),
    ],
)
def test_each_rank_number_has_its_source(name, sources):
    processes = as_json(verdict_of(f"hung/{name}"))["processes"]
    assert {p["rank_source"] for p in processes if p["role"] == "rank"} == sources


def test_roles_without_the_plugin():
    verdict = verdict_of("hung/test_xdist_forked_store_wait")
    view = verdict.graph.view
    roles = sorted(view.role(process) for process in view.history.live())
    assert roles == [
        "controller",
        "forked-test",
        "helper",
        "helper",
        "rank",
        "rank",
        "worker",
        "worker",
    ]


def test_a_loader_worker_is_no_rank_although_it_has_the_variable():
    [culprit] = as_json(verdict_of("hung/loader_worker_stuck_below_rank"))["culprits"]
    assert culprit["rank"] is None


@pytest.mark.parametrize("variables", [{"LOCAL_WORLD_SIZE": "2"}, {"MASTER_ADDR": "node-0"}])
def test_a_group_that_spans_machines_is_never_ended(variables):
    def on_a_cluster(process):
        return replace(
            process, variables=process.variables | variables if "RANK" in process.variables else {}
        )

    verdict = verdict_of("hung/rendezvous_rank_never_started", on_a_cluster)
    assert (verdict.culprits, decide(verdict, "kill").end) == ([], False)
    assert "another machine" in as_json(verdict)["summary"]


@pytest.mark.parametrize("held", [{"frozen": True}, {"state": "T"}])
def test_a_frozen_or_suspended_job_is_no_stall(held):
    assert verdict_of("hung/thread_deadlock", lambda process: replace(process, **held)) is None


def test_a_process_under_a_debugger_is_no_stall():
    def traced(process):
        threads = tuple(replace(thread, state="t", blocked=None) for thread in process.threads)
        return replace(process, state="t", traced=True, threads=threads)

    assert verdict_of("hung/prompt_nobody_answers", traced) is None


def test_a_debuggers_prompt_on_a_terminal_is_no_stall():
    def on_terminal(process):
        def moved(thread):
            is_reading = thread.blocked and thread.blocked.reads
            return (
                replace(thread, blocked=replace(thread.blocked, reads=("/dev/pts/3",)))
                if is_reading
                else thread
            )

        return replace(process, threads=tuple(map(moved, process.threads)))

    assert verdict_of("hung/test_breakpoint_left_in", on_terminal) is None


def test_a_runnable_process_that_gets_no_cpu_is_no_stall():
    def starved(process):
        return replace(
            process, threads=tuple(replace(t, state="R", blocked=None) for t in process.threads)
        )

    assert verdict_of("hung/prompt_nobody_answers", starved) is None


def test_an_uninterruptible_wait_may_clear_by_itself():
    def in_the_kernel(process):
        return replace(process, threads=tuple(replace(t, state="D") for t in process.threads))

    verdict = verdict_of("hung/prompt_nobody_answers", in_the_kernel)
    assert "uninterruptible" in as_json(verdict)["summary"]
    assert (decide(verdict, "auto").end, decide(verdict, "kill").end) == (False, True)


@pytest.mark.parametrize(
    ("path", "wakes", "is_work"),
    [("/nfs/same", 1, False), ("/nfs/same", 50, True), ("/nfs/{}", 1, True), ("/nfs/{}", 0, False)],
)
def test_a_wait_for_storage_is_work_unless_it_only_retries(path, wakes, is_work):
    turns = itertools.count()

    def on_storage(process):
        turn = next(turns)
        blocked = Blocked(call="file", path=path.format(turn))
        threads = (
            replace(t, state="D", blocked=blocked, sleeps=turn * wakes) for t in process.threads
        )
        return replace(process, threads=tuple(threads))

    assert (verdict_of("hung/prompt_nobody_answers", on_storage) is None) == is_work


@pytest.mark.parametrize(
    ("files", "naps", "is_work"),
    [(2, range(0, 999, 3), False), (999, range(0, 999, 3), True), (2, [4], True)],
    ids=["polls", "scans", "slept only once"],
)
def test_coming_back_to_a_slow_file_after_each_sleep_is_no_work(files, naps, is_work):
    turns = itertools.count()

    def on_storage(process):
        turn = next(turns)
        trying = Blocked(call="file", path=f"/mount/{turn % files}")
        blocked = Blocked(call="sleep", timeout=0.1) if turn in naps else trying
        threads = (replace(t, blocked=blocked, sleeps=turn * 50) for t in process.threads)
        return replace(process, threads=tuple(threads))

    assert (verdict_of("hung/prompt_nobody_answers", on_storage) is None) == is_work


@pytest.mark.parametrize(("files", "is_work"), [(1, False), (2, False), (999, True)])
def test_looking_up_the_same_slow_files_is_no_work_even_without_a_sleep(files, is_work):
    turns = itertools.count()

    def on_storage(process):
        turn = next(turns)
        blocked = Blocked(call="file", path=f"/mount/{turn % files}", looks_up=True)
        threads = (replace(t, blocked=blocked, sleeps=turn * 50) for t in process.threads)
        return replace(process, threads=tuple(threads))

    assert (verdict_of("hung/prompt_nobody_answers", on_storage) is None) == is_work


@pytest.mark.parametrize(("files", "is_work"), [(2, False), (999, True)])
def test_a_loop_that_is_seen_at_one_file_after_another_works_until_they_repeat(files, is_work):
    recording, observations = load("hung/polls_for_ever"), []
    numbers = itertools.cycle(range(files))
    for turn, seen in enumerate(recording.observations):
        observations.append(seen if isinstance(seen, Snapshot) else replace(seen, traces=()))
        if isinstance(seen, Snapshot) and turn % 2 == 0:
            number = next(numbers)
            probe = Probe(kind="path", target=f"/job/{number}", succeeded=False)
            trace = Trace(pid=seen.root, tid=seen.root, calls=1, probes=(probe,), visited=(number,))
            observations.append(Look(request=Request(), traces=(trace,)))
    assert (first_verdict(observations, recording.settings) is None) == is_work


def test_a_polling_loop_is_traced_again_before_its_verdict():
    recording = load("hung/polls_for_ever")
    judge, asked_at = Judge(recording.settings), []
    for seen in recording.observations:
        judge.learn(seen)
        assessment = judge.assess()
        if assessment.request.traces:
            asked_at.append(judge.history.now - min(assessment.progress.values()))
    assert asked_at[0] < recording.settings.stall_timeout <= asked_at[-1]


def test_a_pause_of_hangwatch_or_a_jump_of_the_clock_is_no_stall():
    recording = load("healthy/reports_its_progress")
    middle = len(recording.observations) // 2
    for jump_at in range(middle, middle + 6):
        observations = [
            replace(seen, time=seen.time + 3600)
            if isinstance(seen, Snapshot) and at >= jump_at
            else seen
            for at, seen in enumerate(recording.observations)
        ]
        assert first_verdict(observations, recording.settings) is None


def test_a_sleeper_costs_no_stack_until_its_sleep_is_long():
    recording = load("hung/prompt_nobody_answers")
    judge, asked = Judge(replace(recording.settings, stall_timeout=120)), {}
    for seen in recording.observations:
        if isinstance(seen, Snapshot):
            judge.learn(seen)
            assessment = judge.assess()
            quiet = judge.history.now - min(assessment.progress.values())
            asked[quiet] = bool(assessment.request.stacks)
            assert assessment.due_at == pytest.approx(judge.history.now - quiet + 120)
    assert {wanted for quiet, wanted in asked.items() if 1.5 < quiet < 5} == {False}
    assert {wanted for quiet, wanted in asked.items() if quiet >= 5} == {True}


def test_a_detached_helper_that_does_no_work_hides_no_hang():
    def idle(process):
        if not process.outside:
            return process
        return replace(process, threads=(), cpu_ns=0)

    assert verdict_of("healthy/polls_for_detached_helper", idle).cause == "no-progress"


def test_beats_that_stop_while_it_works_are_reported_and_never_ended():
    verdict = verdict_of("hung/heartbeat_stops", heartbeat_timeout=None)
    assert (verdict.cause, decide(verdict, "kill").end) == ("heartbeat-missed", False)
    assert "after step 10" in as_json(verdict)["summary"]


@pytest.mark.parametrize("gap", ["counters", "threads", "descriptors"])
def test_auto_ends_nothing_that_could_not_be_followed(gap):
    assert decide(verdict_of("hung/polls_for_ever"), "auto").end
    verdict = verdict_of("hung/polls_for_ever", lambda p: replace(p, unseen=gap))
    assert (decide(verdict, "auto").end, decide(verdict, "kill").end) == (False, True)
    assert gap in decision_text(decide(verdict, "auto"))


def test_auto_ends_no_wait_whose_descriptors_could_not_be_read():
    def partial(process):
        blind = Blocked(call="poll", timeout_known=False, is_partial=True)
        return replace(process, threads=tuple(replace(t, blocked=blind) for t in process.threads))

    decision = decide(verdict_of("hung/thread_deadlock", partial), "auto")
    assert (decision.end, decision.reason) == (False, Reason.PARTLY_SEEN_WAIT)


def test_auto_still_ends_the_benchmarks_waits_on_pipes_and_sockets():
    for name in ("full_pipe", "pipe_held_by_daemon", "test_plain_pytest_goes_on"):
        assert decide(verdict_of(f"hung/{name}"), "auto").end


def test_auto_spares_a_launcher_in_one_long_pause_of_its_monitor():
    def pausing(process):
        main = replace(process.threads[0], blocked=Blocked(call="sleep", timeout=600))
        return replace(process, threads=(main, *process.threads[1:]))

    view = verdict_of("hung/torchrun_rank_starved_of_data", pausing).graph.view
    [wait] = (view.wait(p) for p in view.history.live() if view.role(p) == "launcher")
    assert (wait.rule.name, wait.one_sleep) == ("torchrun", pytest.approx(600))


def test_a_crash_loop_gets_the_whole_stall_timeout_since_the_next_worker_may_live():
    assert confidence(verdict_of("hung/pool_respawns_for_ever")) != "certain"


def test_a_crash_loop_is_found_though_most_workers_are_seen_only_as_they_exit():
    def exiting(process):
        is_worker = "--multiprocessing-fork" in process.argv
        return replace(process, argv=()) if is_worker and process.pid % 3 else process

    assert verdict_of("hung/pool_respawns_for_ever", exiting).cause == "crash-loop"


def test_a_wait_that_is_caught_as_it_times_out_is_not_declared_early():
    """Giving up takes calls that have no timeout of their own."""
    recording = load("healthy/expects_its_own_timeout")
    snapshots = [seen for seen in recording.observations if isinstance(seen, Snapshot)]

    def is_timed(thread):
        return bool(
            thread.blocked and thread.blocked.call == "poll" and thread.blocked.timeout == 30
        )

    def giving_up(process):
        threads = (
            replace(t, blocked=Blocked(call="read", reads=t.blocked.reads)) if is_timed(t) else t
            for t in process.threads
        )
        return replace(process, threads=tuple(threads))

    last = [s for s in snapshots if any(is_timed(t) for p in s.processes for t in p.threads)][-1]
    caught = replace(last, processes=tuple(map(giving_up, last.processes)))
    observations = [caught if seen is last else seen for seen in recording.observations]
    assert first_verdict(observations, recording.settings) is None
