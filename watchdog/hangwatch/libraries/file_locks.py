"""Packages that lock a file by polling it."""

from hangwatch.libraries.rules import Kind, Library, Trait, WaitRule

LIBRARY = Library(
    packages=("filelock", "portalocker", "fasteners", "lockfile"),
    waits=(
        WaitRule("filelock", Kind.POLL, "a polled file lock", r"acquire", r"(?:filelock|portalocker|fasteners|lockfile)/[\w/]+", traits=Trait.RESTLESS | Trait.POLLS_A_LOCK_FILE),
    ),
)  # fmt: skip
