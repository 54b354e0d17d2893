"""The standard library, apart from multiprocessing, asyncio and pdb."""

from hangwatch.libraries.rules import CodeRole, CodeRule, Kind, Library, Precedence, Trait, WaitRule

LIBRARY = Library(
    precedence=Precedence.STANDARD_LIBRARY,
    waits=(
        WaitRule("idle-executor", Kind.IDLE, "its next task", r"_worker", r"concurrent/futures/thread", calling=r"get|"),
        WaitRule("exit", Kind.EXIT, "interpreter exit", r"_shutdown", r"threading", traits=Trait.AWAITS_NON_DAEMONS),
        WaitRule("subprocess-wait", Kind.CHILD, "Popen.wait", r"_wait", r"subprocess"),
        WaitRule("future", Kind.FUTURE, "a future", r"result|exception|wait|as_completed", r"concurrent/futures/_base"),
        WaitRule("executor-shutdown", Kind.FUTURE, "an executor's shutdown", r"shutdown", r"concurrent/futures/(?:thread|process)"),
        WaitRule("condition-lock", Kind.LOCK, "the lock of a queue, an event or a condition", r"__enter__", r"threading"),
        WaitRule("queue-join", Kind.JOIN, "Queue.join", r"join", r"queue"),
        WaitRule("queue", Kind.QUEUE, "Queue.{0}", r"get|put", r"queue"),
        WaitRule("thread-join", Kind.JOIN, "Thread.join", r"join", r"threading"),
        WaitRule("logging-lock", Kind.LOCK, "a logging lock", r"acquire|_acquireLock", r"logging/__init__"),
        WaitRule("semaphore", Kind.LOCK, "a semaphore", r"acquire", r"threading", calling=r"wait"),
        WaitRule("event", Kind.EVENT, "an event or condition", r"wait", r"threading", traits=Trait.MAY_POLL),
        WaitRule("server", Kind.SOCKET, "a server's loop", r"serve_forever", r"socketserver", calling=r"select", awaits=CodeRole.REQUEST_HANDLER),
        WaitRule("getpass", Kind.INPUT, "a password prompt", r"_raw_input", r"getpass"),
    ),
    code=(
        CodeRule(CodeRole.EXECUTOR_THREAD, r"concurrent/futures/thread\.py:"),
        CodeRule(CodeRole.BACKGROUND, r"/logging/handlers\.py:_monitor$"),
        CodeRule(CodeRole.SETS_AN_EVENT, r"/(?:threading|asyncio/locks|multiprocessing/synchronize)\.py:set$"),
        CodeRule(CodeRole.REQUEST_HANDLER, r"/socketserver\.py:"),
    ),
)  # fmt: skip
