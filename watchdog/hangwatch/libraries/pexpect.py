"""pexpect. It waits for a child's exit through ptyprocess."""

from hangwatch.libraries.rules import Kind, Library, WaitRule

LIBRARY = Library(
    packages=("pexpect", "ptyprocess"),
    waits=(
        # Not PIPE: that blames other users of pseudo-terminals instead of the child.
        WaitRule("pexpect-expect", Kind.CHILD, "pexpect's expect",
                 r"expect_loop", r"pexpect/expect"),
        WaitRule("pexpect-wait", Kind.CHILD, "pexpect's wait", r"wait", r"pexpect/pty_spawn"),
    ),
)  # fmt: skip
