"""dask.distributed. Its event loops carry heartbeats, and its workers run tasks in threads."""

from hangwatch.libraries.rules import CodeRole, CodeRule, Kind, Library, WaitRule

LIBRARY = Library(
    packages=("site-packages/distributed", "dist-packages/distributed"),
    generated_entry=r"^dask worker ",
    waits=(
        WaitRule("dask-worker", Kind.EVENT_LOOP, "a dask worker's event loop", r"_run", r"distributed/nanny", work_is_in=CodeRole.POOL_WORKER),
    ),
    code=(
        CodeRule(CodeRole.POOL_WORKER, r"-packages/distributed/worker\.py:(?:_run_task|apply_function)$"),
        CodeRule(CodeRole.BACKGROUND, r"-packages/distributed/(?:profile|core|batched|comm/\w+|deploy/\w+|nanny|scheduler|system_monitor|worker_memory)\.py:"),
        CodeRule(CodeRole.BACKGROUND, r"-packages/distributed/(?:worker|client)\.py:(?:_?heartbeat|handle_scheduler|_handle_report)$"),
    ),
)  # fmt: skip
