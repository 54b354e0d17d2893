"""Where a shell is in its script: by what bash remembers, or else by the child that it runs."""

import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from hangwatch.libraries.programs import SHELL, SHELL_COMMAND
from hangwatch.linux import jobfiles, procfs, symbols
from hangwatch.linux.memory import Memory
from hangwatch.observe.frames import MAX_NAME
from hangwatch.observe.model import ProcessSample
from hangwatch.observe.scripts import Command, commands
from hangwatch.observe.stack_model import StackFrame
from hangwatch.text import shorten_by_words

_MAX_SCRIPT_BYTES, _MAX_SOURCE = 256 << 10, 200
# Shells keep their own descriptors out of a script's reach.
_FIRST_OWN_DESCRIPTOR = 10
# bash exports its variables for loadable builtins. `line_number` is put back before it waits.
_BASH_SYMBOLS = ("line_number_for_err_trap", "the_printed_command_except_trap")
_LOOP_BODY = re.compile(r"\n|;\s{0,99}do\b")
# A loop may be caught between two children.
_TRIES, _PAUSE_SECONDS = 4, 0.02


class _Script(NamedTuple):
    file: str
    text: str


def _path(process: ProcessSample, named: str) -> str:
    """It may have changed its folder. A subshell has closed the script, but not its parent."""
    held = (procfs.descriptors(pid).items() for pid in (process.pid, process.ppid))
    paths = (path for each in held for fd, path in each if fd >= _FIRST_OWN_DESCRIPTOR)
    found = (path for path in paths if os.path.basename(path) == os.path.basename(named))
    return next(found, None) or os.path.join(procfs.link(f"/proc/{process.pid}/cwd") or "", named)


def _script(process: ProcessSample) -> _Script | None:
    """None unless it is a shell, with a script that does not come from its standard input."""
    program, *arguments = process.argv or ("",)
    if not SHELL.fullmatch(name := os.path.basename(program)):
        return None
    flags, words = "", iter(arguments)
    for word in words:
        if word.startswith(("-", "+")):
            flags += (letters := "" if word.startswith("--") else word)
            if "o" in letters.lower():
                next(words, None)
        elif "c" in flags:
            return _Script(f"<{name} -c>", word)
        elif "s" not in flags:
            path = _path(process, word)
            data = jobfiles.read_file(process.pid, path, _MAX_SCRIPT_BYTES)
            return _Script(os.path.normpath(path), procfs.decode(data or b""))
    return None


def _remembered(pid: int, script: Sequence[Command]) -> list[Command]:
    """The places of the command that bash last began. Its line may be one of another file."""
    bases = symbols.load_addresses(symbols.read_maps(pid))
    base = bases.get(procfs.link(f"/proc/{pid}/exe") or "", 0)
    line_at, text_at = map(symbols.find(pid, None, base, _BASH_SYMBOLS).get, _BASH_SYMBOLS)
    if line_at is None or text_at is None:
        return []
    with Memory(pid) as memory:
        (line,), (address,) = (
            memory.unpack("i", line_at) or (0,),
            memory.unpack("Q", text_at) or (0,),
        )
        text = procfs.decode(memory.read(address, 4096).partition(b"\0")[0])
    begun = [command.call for command in commands(text) if command.call][:1]
    alike = [command for command in script if [command.call] == begun]
    return [command for command in alike if command.line == line] or alike


def _starting(argv: Sequence[str], script: Sequence[Command]) -> list[Command]:
    likeness = [command.likeness(argv) for command in script]
    best = max(likeness, default=0)
    return [command for command, own in zip(script, likeness, strict=True) if own == best > 0]


def _running(process: ProcessSample, script: Sequence[Command]) -> Command | None:
    """None unless only one line fits."""
    children = filter(None, map(procfs.stat, procfs.children(process.pid)))
    youngest = max(children, key=lambda child: (child.start, child.pid), default=None)
    argv = procfs.argv(youngest.pid) if youngest else ()
    found = _remembered(process.pid, script)
    if argv == process.argv:
        # bash notes nothing as it starts a subshell, which is asked for its own place.
        found = [command for command in found if command.call[0] == "wait"]
    elif argv and not found:
        found = _starting(argv, script)
    elif not found and any(t.blocked and t.blocked.call == "read" for t in process.threads):
        # The one builtin that blocks so, which may as well be in a file that the script includes.
        found = [c for c in script if c.call and c.call[0] in ("read", ".", "source")]
        found = found if all(command.call[0] == "read" for command in found) else []
    return found[0] if len({command.line for command in found}) == 1 else None


def script_frames(process: ProcessSample) -> tuple[StackFrame, ...]:
    """Its command, and then the head of the loop around that. There are none for other programs."""
    if (script := _script(process)) is None:
        return ()
    parsed, file = commands(script.text), script.file[-MAX_NAME:]
    for _ in range(_TRIES):
        if command := _running(process, parsed):
            break
        time.sleep(_PAUSE_SECONDS)
    else:
        return (StackFrame(function=SHELL_COMMAND, file=file),)
    places = [(SHELL_COMMAND, command.line, script.text.split("\n")[command.line - 1])]
    if loop := command.loop:
        head = _LOOP_BODY.split(script.text[loop.start :], maxsplit=1)[0]
        places.append((loop.keyword, loop.line, head))
    return tuple(
        StackFrame(
            function=name, file=file, line=line, source=shorten_by_words(text.strip(), _MAX_SOURCE)
        )
        for name, line, text in places
    )
