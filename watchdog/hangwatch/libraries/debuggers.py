"""pdb and debugpy."""

from hangwatch.libraries.rules import CodeRole, CodeRule, Kind, Library, Precedence, Trait, WaitRule

LIBRARY = Library(
    precedence=Precedence.DEBUGGER,
    packages=("debugpy",),
    waits=(
        WaitRule("debugpy", Kind.DEBUGGER, "a debugger", r"_?do_wait_suspend", r"pydevd"),
        WaitRule("pdb", Kind.DEBUGGER, "the debugger's prompt", r"_cmdloop|interaction", r"pdb", traits=Trait.PROMPTS),
    ),
    code=(CodeRule(CodeRole.BACKGROUND, r"/pydevd"),),
)  # fmt: skip
