"""Programs that are not Python."""

from hangwatch.libraries.rules import Library, Program, ProgramRule

LIBRARY = Library(
    programs=(
        ProgramRule(Program.NAP, r"^(?:\S*/)?sleep(?: |$)"),
        ProgramRule(Program.RESUMES_ITS_CALLS, r"^(?:\S*/)?(?:node(?:js)?|(?:ba|da|z)?sh|timeout)(?: |$)"),
    ),
)  # fmt: skip
