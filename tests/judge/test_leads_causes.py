"""The line, the fault and the fix that open the verdicts on processes, pipes and dead threads."""

import pytest

from hangwatch.explain.advice import ADVICE
from tests.judge.replay import as_json, verdict_of

# The case, the source of the line to open, words of the fault, and words of the fix.
LEADS = [
    ("full_pipe", ".wait()", "without reading its output", "communicate()"),
    ("queue_feeder_blocks_join", "child.join()", "before reading", "before join()"),
    ("server_blocked_on_unread_log", "client.recv", "nobody reads its output", "DEVNULL"),
    ("queue_is_filled_before_its_reader_starts", "settings.put", "is full", "Start the reader"),
    ("pipe_held_by_daemon", "capture_output", "left in the background", "/dev/null"),
    ("workers_inherit_a_childs_input", "child.wait()", "have inherited", "before the pipe"),
    ("worker_calls_its_waiting_parent", ".recv(1)", "itself waiting", "Serve that socket"),
    ("flock_cycle_is_certain", "flock(theirs", "a.lock", "same order"),
    ("mp_lock_cycle", "with y", "multiprocessing lock", "same order"),
    ("stale_build_lock", "baton.wait()", "no live process", "Delete /job/torch_extensions/"),
    ("child_dies_holding_a_lock", "lock.acquire()", "SIGKILL", "out-of-memory"),
    ("pool_worker_killed", "pool.map", "worker was killed by SIGKILL", "ProcessPoolExecutor"),
    ("child_raises_before_it_puts", 'row["price"]', "KeyError: 'price'", "Fix that error"),
    ("pool_respawns_for_ever", "open(", "each new worker dies here", "Fix that error"),
    ("pool_worker_ignores_terminate", "context.Pool", "survived SIGTERM", "SIGTERM handler"),
    ("pool_cannot_rebuild_an_error", "def __init__", "result thread", "super().__init__()"),
    ("test_producer_thread_raises", "int(text)", "put(): ValueError", "finally"),
    ("producer_is_stuck_beside_a_dead_thread", "listener.accept()", "connection", "client"),
    ("exit_blocked_beside_a_logger", "Queue().get()", "thread 'writer'", "daemon=True"),
    ("atexit_blocks", "q.join()", "during exit", "exit handler"),
    ("prompt_nobody_answers", "input(", "standard input", "</dev/null"),
    ("test_breakpoint_left_in", "breakpoint()", "debugger", "Remove the breakpoint()"),
    ("stops_itself", "SIGSTOP", "stopped itself", "SIGCONT"),
    ("polls_for_ever", "time.sleep", "server.ready, which does not exist", "create it"),
    ("chatty_wait_for_server", "time.sleep", "nothing answers", "server starts"),
    ("page_tokens_come_round", "time.sleep", "keeps polling", "loop's test"),
    ("serves_in_the_foreground", "serve_forever", "serves for ever", "in a thread"),
    ("test_plain_pytest_goes_on", "client.recv", "this same process", "another thread"),
    ("test_pool_task_stuck", "Event().wait()", "no thread is left to set", "timeout"),
    ("torchrun_rank_starved_of_data", ".get()", "rank 2 waits on an empty queue", "producer"),
    ("loader_worker_stuck_below_rank", ".wait()", "of rank 0 waits on an event", "timeout"),
    ("loader_worker_cannot_pickle_its_batch", "Event().wait()", "an event", "timeout"),
    ("manager_method_is_stuck", "Queue().get()", "empty queue", "producer"),
    ("queue_item_is_never_pickled", "node.parent", "busy loop", "path through the loop"),
    ("polls_for_a_killed_child", "time.sleep", "killed by SIGKILL", "out-of-memory"),
    ("polls_with_long_pauses", "time.sleep", "exit test never comes true", "deadline"),
    ("fork_server_is_stopped", "child.join()", "stopped by a signal", "stop signal"),
    ("feeder_keeps_the_queues_thread_lock", "Queue().get()", "empty queue", "producer"),
    ("loader_cannot_send_its_second_request", "Event().wait()", "an event", "timeout"),
    ("skips_without_fetching", "", "busy loop", "path through the loop"),
    ("test_busy_loop_passes_deadline", "while number", "deadline of 5s", "pytest.mark.hangwatch"),
]


@pytest.mark.parametrize(("name", "source", "fault", "fix"), LEADS, ids=[row[0] for row in LEADS])
def test_a_verdict_opens_with_the_line_to_fix(name, source, fault, fix):
    incident = as_json(verdict_of(f"hung/{name}"))
    frame = incident["key_lines"][0]["frame"]
    assert incident["headline"].startswith(f"{name}.py:{frame['line']}: ")
    assert source in frame["source"]
    assert fault in incident["headline"]
    assert fix in incident["advice"]


def test_a_dead_thread_that_cannot_explain_the_wait_is_not_mentioned():
    verdict = verdict_of("hung/producer_is_stuck_beside_a_dead_thread")
    assert "ZeroDivisionError" in verdict.graph.end_nodes[0].process.dead_threads[0].error
    assert "ZeroDivisionError" not in str(as_json(verdict))


def test_no_worker_is_said_to_have_died_when_the_pools_own_thread_did():
    assert "worker" not in as_json(verdict_of("hung/pool_cannot_rebuild_an_error"))["summary"]


def test_advice_without_evidence_assumes_no_library():
    assert not any(name in text for text in ADVICE.values() for name in ("DDP", "Pool", "torch"))
