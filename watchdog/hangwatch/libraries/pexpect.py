"""pexpect. It waits for a child's exit through ptyprocess."""

from hangwatch.libraries.rules import Kind, Library, WaitRule

LIBRARY = Library(
    packages=("pexpect", "ptyprocess"),
    waits=(
        # Not PIPE, since the other end of a pseudo-terminal's master cannot be found.
        WaitRule("pexpect-expect", Kind.CHILD, "pexpect's expect", r"expect_loop", r"pexpect/expect"),
        WaitRule("pexpect-wait", Kind.CHILD, "pexpect's wait", r"wait", r"pexpect/pty_spawn"),
    ),
)  # fmt: skip
