"""joblib. Its workers are loky's, which `multiprocessing` describes."""

from hangwatch.libraries.rules import Kind, Library, WaitRule

LIBRARY = Library(
    packages=("joblib",),
    waits=(
        WaitRule("joblib", Kind.POOL, "joblib.Parallel", r"_?retrieve", r"joblib/parallel"),
    ),
)  # fmt: skip
