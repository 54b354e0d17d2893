"""multiprocessing, its fork `multiprocess`, and the process pools of concurrent.futures and loky."""

from hangwatch.libraries.rules import (
    CodeRole,
    CodeRule,
    Kind,
    Library,
    Precedence,
    Program,
    ProgramRule,
    Trait,
    WaitRule,
)

LIBRARY = Library(
    precedence=Precedence.MULTIPROCESSING,
    packages=("multiprocess", "loky"),
    generated_entry=r"from multiprocessing\.",
    waits=(
        WaitRule("idle-pool", Kind.IDLE, "its next task", r"worker|_process_worker", r"multiprocess(?:ing)?/pool|concurrent/futures/process|loky/process_executor", calling=r"get"),
        WaitRule("idle-forkserver", Kind.IDLE, "its next request", r"main", r"multiprocess(?:ing)?/forkserver", calling=r"select"),
        WaitRule("idle-tracker", Kind.IDLE, "its owner's exit", r"main", r"(?:multiprocess(?:ing)?|loky/backend)/(?:resource|semaphore)_tracker"),
        WaitRule("idle-manager", Kind.IDLE, "its next request", r"serve_forever", r"multiprocess(?:ing)?/managers"),
        WaitRule("pool", Kind.POOL, "a multiprocessing pool", r"wait|next|join|_terminate_pool", r"multiprocess(?:ing)?/pool"),
        WaitRule("feeder", Kind.JOIN, "a multiprocessing queue's flush", r"_finalize_join", r"multiprocess(?:ing)?/queues", awaits=CodeRole.QUEUE_FEEDER),
        WaitRule("exit-children", Kind.EXIT, "interpreter exit", r"_exit_function", r"multiprocess(?:ing)?/util", traits=Trait.AWAITS_CHILDREN),
        WaitRule("process-join", Kind.CHILD, "Process.join", r"join", r"multiprocess(?:ing)?/process"),
        WaitRule("process-queue", Kind.PIPE, "a multiprocessing queue", r"get|put", r"multiprocess(?:ing)?/queues", calling=r"(?:recv|send)_bytes|poll", traits=Trait.MISSES_A_DEAD_WRITER),
        WaitRule("process-event", Kind.SHARED_LOCK, "a multiprocessing event or queue", r"wait|put|get", r"multiprocess(?:ing)?/(?:synchronize|queues)"),
    ),
    code=(
        CodeRule(CodeRole.POOL_WORKER, r"/(?:pool|futures/process|process_executor)\.py:"),
        CodeRule(CodeRole.POOL_THREAD, r"multiprocessing/pool\.py:"),
        CodeRule(CodeRole.POOL_MANAGER, r"(?:concurrent/futures/process|loky/process_executor)\.py:"),
        CodeRule(CodeRole.QUEUE_FEEDER, r"/queues\.py:"),
        CodeRule(CodeRole.MULTIPROCESSING_CHILD, r"/(?:multiprocessing|loky/backend)/process\.py:_bootstrap$"),
        CodeRule(CodeRole.FORKS, r"/multiprocessing/(?:popen_fork\.py:_launch|forkserver\.py:_serve_one)$"),
        CodeRule(CodeRole.SPAWNED_CHILD, r"/multiprocessing/spawn\.py:spawn_main$"),
        CodeRule(CodeRole.EXITS, r"/multiprocess(?:ing)?/util\.py:_exit_function$"),
        CodeRule(CodeRole.BACKGROUND, r"/pool\.py:_handle_(?:workers|results)"),
    ),
    programs=(
        ProgramRule(Program.RESOURCE_TRACKER, r"(?:resource|semaphore)_tracker import main|\.resource_tracker "),
        ProgramRule(Program.FORK_SERVER, r"\.forkserver import main"),
        ProgramRule(Program.SPAWNED_CHILD, argument="--multiprocessing-fork"),
        ProgramRule(Program.SPAWNED_POOL_WORKER, r"\.popen_loky_posix "),
    ),
)  # fmt: skip
