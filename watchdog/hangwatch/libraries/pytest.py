"""pytest, with xdist, execnet and pytest-forked."""

from hangwatch.libraries.rules import (
    CodeRole,
    CodeRule,
    Kind,
    Library,
    Program,
    ProgramRule,
    WaitRule,
)

# pytest keeps it at "TEST (PHASE)", and what a test starts inherits it.
TEST_VARIABLE = "PYTEST_CURRENT_TEST"
WORKER_VARIABLE = "PYTEST_XDIST_WORKER"
# Equal for the workers of one xdist run.
RUN_VARIABLE = "PYTEST_XDIST_TESTRUNUID"
# execnet moves a worker's link from the standard streams to the first two free descriptors.
LINK_DESCRIPTORS = (0, 3, 4)
# A worker below one of these has its controller on another machine.
REMOTE_SHELLS = ("sshd", "sshd-session", "dropbear")
# An xdist worker's command line where setproctitle is installed. The group is its test.
RUNNING_TITLE = r"\[pytest-xdist running\] (.+)"

LIBRARY = Library(
    packages=("execnet", "xdist", "pytest_forked", "py/_process"),
    scripts=("pytest", "py.test"),
    generated_entry=r"exec\(eval\(sys\.stdin|^\[pytest-xdist",
    waits=(
        WaitRule("idle-xdist", Kind.IDLE, "its next test", r"get|_get_next_item_index|pytest_runtestloop|run_one_test", r"xdist/remote", calling=r"get|wait|receive"),
        # Old xdist runs tests outside the first thread.
        WaitRule("idle-execnet", Kind.IDLE, "its controller", r"integrate_as_primary_thread|serve|_thread_receiver", r"execnet/gateway_base", calling=r"wait|join|from_io", work_is_in=CodeRole.RUNS_TESTS),
        WaitRule("xdist", Kind.WORKERS, "xdist's scheduler", r"loop_once", r"xdist/dsession", calling=r"get"),
        # xdist gives its workers 10 s to exit, and then kills them itself.
        WaitRule("xdist-exit", Kind.WORKERS, "xdist's shutdown", r"terminate", r"execnet/multi", gives_up_after=30.0),
        WaitRule("forked", Kind.CHILD, "its forked test", r"forked_run_report", r"pytest_forked/__init__"),
    ),
    code=(
        CodeRule(CodeRole.RUNS_TESTS, r"pytest_runtestloop$"),
        CodeRule(CodeRole.FORKS, r"/forkedfunc\.py:_child$"),
        CodeRule(CodeRole.FORKS_TESTS, r"/pytest_forked/"),
        CodeRule(CodeRole.BACKGROUND, r"execnet/gateway_base\.py:_thread_receiver|pytest_(?:timeout|rerunfailures)\.py:"),
    ),
    programs=(
        ProgramRule(Program.XDIST_WORKER, r"^\[pytest-xdist|-c import sys;exec\(eval\(sys\.stdin\.readline\(\)\)\)"),
        ProgramRule(Program.PYTEST, r"^(?:\S+ (?:-\S+ )*?)?(?:\S*/|-m ?)?(?:pytest|py\.test)(?:-3)?(?: |$)"),
    ),
    variables=(TEST_VARIABLE, WORKER_VARIABLE),
)  # fmt: skip
