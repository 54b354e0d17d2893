"""Tests that started and never ended, from each kind of record that a log may hold."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hangwatch.triage.cleaning import CONTEXT, Window

MAX_OPEN = 10_000


class Unfinished(NamedTuple):
    """`worker` is None where the log does not say."""

    worker: str | None
    test: str


def _matches(pattern: re.Pattern[str], anchor: str, window: Window) -> Iterator[re.Match[str]]:
    limit = window.end + 2 * CONTEXT
    if window.text.find(anchor, window.start, limit) >= 0:
        for match in pattern.finditer(window.text, window.start, limit):
            if match.start() >= window.end:
                return
            yield match


class _Runs:
    """Open runs of tests. One test may be open several times, on a worker and in its ranks."""

    def __init__(self) -> None:
        self._open: dict[tuple[str | None, str], list[str]] = {}
        self.is_full = False

    def start(self, worker: str | None, test: str, part: str = "") -> None:
        if len(self._open) >= MAX_OPEN:
            self.is_full = True
            return
        parts = self._open.setdefault((worker, test), [])
        if len(parts) < 256:
            parts.append(part)

    def end(self, worker: str | None, test: str, part: str = "") -> None:
        if (parts := self._open.get((worker, test))) is None:
            return
        if part in parts:
            parts.remove(part)
        # The end of the test itself is also that of any rank that was killed before it could say.
        if not parts or (not part and "" not in parts):
            del self._open[worker, test]

    def unfinished(self) -> list[Unfinished]:
        return [Unfinished(*key) for key in self._open]


class DeepSpeedRuns(_Runs):
    """`[xdist_worker=0][Class][test] Running with 2 processes`, and its ranks' like lines."""

    _LINE = re.compile(
        r"\[xdist_worker=(\w{1,20})\]\[(\w{1,200})\]"
        r"\[([^\n\[\]]{1,300}(?:\[(?:[^\]\n]{0,300}\]){1,8}?)?)\]"
        r"(?: (\[pid=\d+)[^\n\]]{0,200}\][^\n\[]{0,200}?)? (Running|Finished|Failed|Skipping)"
    )

    def read(self, window: Window) -> None:
        for match in _matches(self._LINE, "[xdist_worker=", window):
            worker, group, name, rank, event = match.groups("")
            record = self.start if event == "Running" else self.end
            record(None if worker == "None" else worker, f"{group}::{name}", rank)


class LedgerRuns(_Runs):
    """hangwatch's own test ledger: a JSON object a line."""

    _EVENT = re.compile(r'"event": ?"(?:start|end)"')
    _decode = json.JSONDecoder().raw_decode

    def read(self, window: Window) -> None:
        text = window.text
        for match in _matches(self._EVENT, '"event":', window):
            start = text.rfind('{"', max(match.start() - CONTEXT, 0), match.start() + 1)
            try:
                entry = self._decode(text[start : start + CONTEXT])[0]
            except (ValueError, RecursionError):
                continue  # torn by the end of the job
            if start >= 0 and "v" in entry and isinstance(test := entry.get("test"), str):
                worker = entry.get("worker")
                record = self.start if entry.get("event") == "start" else self.end
                record(None if worker is None else str(worker), test)


_OUTCOMES = "PASSED|FAILED|SKIPPED|XFAIL|XPASS|ERROR|RERUN"
_PATH = re.compile(r"(?:^|(?<=[\]:\t]))[\w./\\+-]+$")
# Where the line ends were deleted, the last word of one line runs into the next line's path.
_GLUED = re.compile(rf".*(?:{_OUTCOMES}|Scheduling|\))(?=\w)")
_GLUED_TO_COUNT = re.compile(r"(?:items|item(?=test)|(?:de)?selected)(?=[A-Za-z])")
_ENDED = re.compile(rf"(\[gw\d+\] .{{0,30}})?(?:{_OUTCOMES})(?: \[[\d.]+s\])?$")
# An id in a sentence, a command or a list. With no line ends, "collected 3 items" comes before one.
_MENTION = re.compile(
    r"(?:(?:^|\s)-*(?!items?\b|selected|errors?\b|skipped)[a-z]+|[,#]|shard:|by:|running\]) *$"
)


class PytestRuns:
    """`pytest -v`.

    It prints a test's id when it starts. The outcome follows, after any output; under xdist it
    comes on a line of its own, with the worker and the id. The closing report names tests too.
    """

    _ID = re.compile(
        r"\.py(::[\w:.-]{1,400}(?:\[(?:[^\]\n]{0,500}\]){1,16}?(?=[\s@\[]|$))?(?:@[\w-]{1,100})?)"
        rf"(?: <- \S{{1,300}})?( +(?:{_OUTCOMES})(?![a-z_:]))?"
    )
    _MARK = re.compile(
        r"= (test session starts|FAILURES|ERRORS|PASSES|XFAILURES|warnings summary|slowest "
        r"|short test summary|\d+ (?:passed|failed|skipped|error))"
    )
    _ONLY_COLLECTED = re.compile(r" (collected) (?:\(\d+ deselected\) )?in \d")
    # Not ninja's `FAILED: x.o`, torchrun's `x.py FAILED` or a logger's level.
    _OUTCOME = re.compile(
        r"PASSED(?<!SUBPASSED)|SKIPPED|XFAIL|XPASS|RERUN|FAILED(?<!\.py FAILED)(?![:A-Z_\[(])"
        r"|ERROR(?= +\[ *\d+[%/]| *\n)"
    )
    _IN_SENTENCE = re.compile(r"(?<=[a-z] )[A-Z]+(?![A-Z]| +[\[(])|[A-Z]+[,.;!]")

    def __init__(self) -> None:
        self._open: dict[str, None] = {}
        self._abandoned: dict[str, None] = {}
        self._awaiting_outcome: str | None = None
        self._maybe_ended: str | None = None
        self._is_running = True
        self._is_parallel = False
        self._is_in_session = False
        self.is_full = False

    def read(self, window: Window) -> None:
        text, seen = window.text, window.start
        hits = [
            *_matches(self._ID, ".py::", window),
            *_matches(self._MARK, "== ", window),
            *_matches(self._ONLY_COLLECTED, " collected ", window),
        ]
        for match in sorted(hits, key=re.Match.start):
            if self._awaiting_outcome:
                self._look_for_outcome(text, seen, match.start())
            seen = match.end()
            if match.re is not self._ID:
                self._mark(match[1])
            elif match[2] and not self._is_parallel and not self._open:
                self._is_in_session = True
            else:
                self._test(text, match)
        if self._awaiting_outcome:
            self._look_for_outcome(text, seen, window.end + 20)

    def unfinished(self) -> list[Unfinished]:
        return [Unfinished(None, test) for test in self._abandoned | self._open]

    def _look_for_outcome(self, text: str, start: int, end: int) -> None:
        if text.find("[gw", start, end) >= 0:
            self._is_parallel = True
            self._awaiting_outcome = None
            return
        for found in self._OUTCOME.finditer(text, start, end):
            self._maybe_ended = self._awaiting_outcome
            if not self._IN_SENTENCE.match(text, found.start()):
                self._go_on()
                return

    def _go_on(self) -> None:
        """pytest has moved on, so the last outcome word was its own, and that test has ended.

        The word alone proves nothing, since a test may print `check PASSED` itself.
        """
        self._open.pop(self._maybe_ended or "", None)
        self._maybe_ended = self._awaiting_outcome = None

    def _mark(self, title: str) -> None:
        if title == "test session starts":
            self._maybe_ended = None
        self._go_on()
        self._is_running = title == "test session starts"
        if self._is_running:
            # Before the first session, an id is part of the command line.
            if self._is_in_session and len(self._abandoned) < MAX_OPEN:
                self._abandoned |= self._open
            self._open = {}
            self._is_in_session = True
            self._is_parallel = False
        elif title == "collected":
            self._open = {}

    def _test(self, text: str, match: re.Match[str]) -> None:
        start = match.start()
        line = text[start - 400 if start > 400 else 0 : start].rpartition("\n")[2]
        if '"test":' in line:
            return  # the ledger
        lead, _, word = line.rpartition(" ")
        path, is_glued = _path(word, lead[-1:].isdigit())
        if not path:
            return
        test = f"{path}.py{match[1]}"
        said = None if is_glued else _said_of_test(lead[-48:])
        if said == "worker's outcome" or (said == "outcome" and not self._is_running):
            self._is_in_session = True
            self._open.pop(test, None)
        elif not self._is_running or said == "mention":
            return
        elif match[2]:
            self._go_on()
            self._open.pop(test, None)
        elif len(self._open) >= MAX_OPEN:
            self.is_full = True
        else:
            self._go_on()
            self._open[test] = None
            self._awaiting_outcome = None if self._is_parallel else test


@functools.lru_cache(maxsize=1024)
def _path(word: str, follows_number: bool) -> tuple[str | None, bool]:
    """A node id's file, and whether the line before ran into it.

    A prefix such as `[rank0]:` is dropped. There is no file if the id is quoted.
    """
    glued = _GLUED.match(word) or (_GLUED_TO_COUNT.match(word) if follows_number else None)
    found = _PATH.search(word[glued.end() :] if glued else word)
    return found[0] if found else None, bool(glued)


@functools.lru_cache(maxsize=1024)
def _said_of_test(lead: str) -> Literal["worker's outcome", "outcome", "mention"] | None:
    """Whether the words before a test's id give its outcome, or only mention it."""
    if ended := _ENDED.search(lead):
        return "worker's outcome" if ended[1] else "outcome"
    return "mention" if _MENTION.search(lead) else None
