"""Lines for a terminal, a pipe or a CI log."""

import os
from typing import TextIO

from rich.console import Console
from rich.text import Text

from hangwatch.report.safety import inert
from hangwatch.text import printable, shorten

Part = str | tuple[str, str]

_CLIPPED_WIDTH = 160
_LONGEST_LINE = 2000


class Screen:
    """Writes text, or (text, style) pairs, and never interprets them.

    A terminal gets lines wrapped to its width. So does a pipe if COLUMNS is set; otherwise its
    lines stay whole, for grep.
    """

    def __init__(self, stream: TextIO, *, everything: bool = False) -> None:
        self._stream = stream
        self._everything = everything
        self._console = Console(file=stream, highlight=False)
        self._is_plain = bool(os.environ.get("NO_COLOR")) or not self._console.is_terminal
        self._wraps = stream.isatty() or os.environ.get("COLUMNS", "").isdigit()
        self._width = max(self._console.width, 20) if self._wraps else _CLIPPED_WIDTH

    def line(self, *parts: Part, indent: int = 0, hang: int = 2, clip: bool = False) -> None:
        """`hang` indents the continuation lines further. `clip` cuts the line instead."""
        text = Text()
        for part in parts:
            words, style = (part, "") if isinstance(part, str) else part
            words = words if self._everything else shorten(words, _LONGEST_LINE)
            text.append(self._encodable(printable(words)), style)
        # Room for the backslashes that break CI commands.
        room = self._width - indent - (len(inert(text.plain)) > len(text.plain)) * 4
        if clip and not self._everything:
            text.truncate(room, overflow="ellipsis")
        if not self._wraps or text.cell_len <= room:
            self._write(text, indent)
            return
        hang = min(hang, room // 4)
        first = text.wrap(self._console, room, overflow="fold")[0]
        rest = text[len(text) - len(text.plain[len(first) :].lstrip()) :]
        self._write(first, indent)
        for piece in rest.wrap(self._console, room - hang, overflow="fold") if rest else ():
            self._write(piece, indent + hang)

    def heading(self, *parts: Part) -> None:
        self.line()
        self.line(*((part, "bold") if isinstance(part, str) else part for part in parts))

    def _encodable(self, words: str) -> str:
        encoding = self._console.encoding
        if not encoding.startswith("utf"):
            words = words.translate(str.maketrans("…│├└─", "~||`-"))
        return words.encode(encoding, "backslashreplace").decode(encoding)

    def _write(self, text: Text, indent: int) -> None:
        text.rstrip()
        text.pad_left(indent)
        safe = inert(self._encodable(text.plain))
        if self._is_plain or safe != text.plain:
            self._stream.write(safe + "\n")
        else:
            self._console.print(text, soft_wrap=True)
