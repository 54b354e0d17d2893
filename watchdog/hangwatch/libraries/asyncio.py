"""asyncio."""

from hangwatch.libraries.rules import Kind, Library, Precedence, WaitRule

LIBRARY = Library(
    precedence=Precedence.STANDARD_LIBRARY,
    waits=(
        WaitRule("asyncio", Kind.EVENT_LOOP, "an idle event loop", r"_run_once", r"asyncio/base_events", calling=r"select"),
    ),
)  # fmt: skip
