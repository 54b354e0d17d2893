"""Hangs and failures that print no known error, and show only in how the log ends."""

import itertools
import re
from collections import Counter, deque
from typing import NamedTuple

from hangwatch.durations import format_duration
from hangwatch.sameness import without_times
from hangwatch.text import shorten
from hangwatch.triage.catalogue import Category, Meaning, Tier, interpret, likeness
from hangwatch.triage.cleaning import LONGEST_TRACEBACK, Window
from hangwatch.triage.errors import Error
from hangwatch.triage.lines import LOOK_BACK, rank_of, seconds_between, split_prefix
from hangwatch.triage.surroundings import Spot

# The last window always holds this much.
_TAIL = 2 * LONGEST_TRACEBACK
_LONGEST_LINE = 2 * LOOK_BACK
# Ranks that each say something once do so within this many seconds.
_BURST = 5
_SLOWEST_EXIT = 120
_MOST_LINES_AT_EXIT = 12

_CANCELLED = re.compile(
    r"operation was cancell?ed|[Jj]ob (?:was |failed: )?cancell?ed|CANCELLED AT |Aborted by "
    r"|Received cancellation signal|received a shutdown signal"
    r"|Sending interrupt signal|Terminated *$|KeyboardInterrupt:? *$|\^C|death signal"
    r"|exit (?:code|status):? (?:124|130|137|143)\b",
    re.MULTILINE,
)
_WAITING = re.compile(
    r"(?i)\b(?:a?wait(?:ing|ed|s)?\b(?!:? *\d+ *(?:req|,|$))|retry|retrying|reconnecting|polling"
    r"|(?:try|trying) again|(?:trying|attempting) to|sleeping|blocked|stuck|stalled|hanging"
    r"|not (?:yet|ready|available|responding)|no available|unavailable|connection refused"
    r"|still \w+ing|(?:is|are|still) (?:pending|locked)|(?:failed|unable) to (?:connect|acquire))"
)
_OVER = re.compile(
    r"(?i)(?<!not )(?<!be )(?<!become )(?<!to )(?<!yet )\b(?:done|ready|finished|completed?"
    r"|success\w*|succeeded|passed|acquired|connected|received)\b"
)
# The numbers that change in a wait that gets nowhere.
_COUNTER = re.compile(
    r"(?i)(?:attempts?|retr(?:y|ying|ies)|try|tries|elapsed|waited|remaining|left)\W{0,3}"
    r"(?:\w+=)?[\d.]+|\d+(?:(?: ?/ ?| of )\d+)?\W{0,2}(?:attempts?|retries|tries|times)"
    r"|(?<=\.\d):\d+|(?<=\.\d\d):\d+|(?<=\.\d{3}):\d+|[(\[]\d+(?:[)\]]$|(?:/| of )\d+[)\]])|\.+$"
)
_PID = re.compile(r"pid=\d+")
_RANK = re.compile(r"(?i)(?<=rank)\W{0,3}\d+")
# A CI system's last line, or the end of NCCL's trace of an error that nobody went on to report.
_FAILED = re.compile(
    r"(?:Process completed with|Job failed:|script returned|Exited with code) exit \w+ [1-9]"
    r"|command exited with status [1-9]|NCCL INFO \S+ -> [1-9].{0,40}\s*\Z"
)
_SUMMARY = re.compile(
    r"=* ?((?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|warnings?|errors?|rerun"
    r"|subtests \w+),? )+in [\d.]+ ?s(?:econds)?|Ran \d+ tests? in [\d.]+s)"
)
_NEXT_COMMAND = re.compile(r"##\[group\]|section_start:|test session starts|commands\[\d+\]> ")


class _Line(NamedTuple):
    """Lines with the same `gist` say nothing new, though different ranks may say it."""

    whole: str
    words: str
    gist: bytes
    speaker: tuple[int | str | None, ...]


class Ending:
    """Is told of one log's errors, and then reads its last window."""

    def __init__(self) -> None:
        self._time_limits: deque[int] = deque(maxlen=4)
        self._last_error: int | None = None

    def note(self, error: Error) -> None:
        self._last_error = error.position
        if error.meaning.category == "process-timeout" and not error.is_echo:
            self._time_limits.append(error.position)

    def failure(self, window: Window) -> Error | None:
        tail = window.text[-_TAIL:]
        offset = window.offset - window.start + len(window.text) - len(tail)
        stops = [found.start() for found in deque(_CANCELLED.finditer(tail), maxlen=4)]
        stops += [position - offset for position in self._time_limits if position >= offset]
        lines = [_line(line) for line in tail.split("\n")]
        for stop in *sorted(stops), None:
            index = len(lines) if stop is None else tail.count("\n", 0, stop)
            before = [line for line in lines[:index] if line.words]
            before = _without_last_gasp(before, is_stopped=stop is not None)
            found = None if stop is None else _never_exited(before, lines[index])
            if found := found or _kept_waiting(before, is_stopped=stop is not None):
                message, category, tier = found
                meaning = Meaning(category, tier, likeness(message))
                return Error(message, meaning, offset + (len(tail) if stop is None else stop))
        if self._last_error is None or self._last_error < offset:
            return _last_warning(tail, offset)
        return None


def _last_warning(tail: str, offset: int) -> Error | None:
    """The job failed with no error that is known, so the best evidence is a warning."""
    failed = _FAILED.search(tail)
    if not failed or not (warning := Spot(tail, failed.start(), None).warning("", is_vague=True)):
        return None
    message = f"the last warning before the job failed: {warning}"
    return Error(message, interpret(warning)[1], offset + failed.start())


def _line(line: str) -> _Line:
    line = line[:_LONGEST_LINE]
    prefix, words = split_prefix(line)
    words = " ".join(words.split())
    gist = without_times(_COUNTER.sub("", _RANK.sub("", words)).encode(errors="replace"))
    return _Line(line, words, gist, (rank_of(prefix), *_RANK.findall(words), *_PID.findall(prefix)))


def _never_exited(lines: list[_Line], stop: _Line) -> tuple[str, Category, Tier] | None:
    """The tests were over, and little else was said until the job was stopped."""
    said: dict[object, _Line] = {}
    for line in reversed(lines):
        if summary := _SUMMARY.match(line.words):
            break
        said.setdefault(line.gist, line)
        is_command = _NEXT_COMMAND.search(line.whole) or line.words.startswith(("$ ", "+ "))
        if is_command or len(said) > _MOST_LINES_AT_EXIT:
            return None
    else:
        return None
    seconds = seconds_between(line.whole, stop.whole)
    # Without a clock, a cancellation may have come at once, and after other work it says nothing.
    if seconds < _SLOWEST_EXIT if seconds is not None else len(said) > _MOST_LINES_AT_EXIT // 3:
        return None
    when = "" if seconds is None else f" {format_duration(seconds)} later"
    last = f"; its last line was: {shorten(lines[-1].words, LOOK_BACK)}" if said else ""
    message = f"the tests were over ({summary[1]}), but the job ran on until it was stopped{when}"
    return message + last, "exit-hang", Tier.FAULT


def _kept_waiting(lines: list[_Line], *, is_stopped: bool) -> tuple[str, Category, Tier] | None:
    """The log ends with a waiting message that keeps coming, and nothing new in between."""
    counts = Counter(line.gist for line in lines)

    def is_old_news(line: _Line) -> bool:
        if _WAITING.search(line.words):
            return counts[line.gist] > 1 and not _OVER.search(line.words[-20:])
        return counts[line.gist] > 2 and not _OVER.search(line.words)

    run = list(itertools.takewhile(is_old_news, reversed(lines)))
    waits = Counter(line.gist for line in run if _WAITING.search(line.words))
    if not waits:
        return None
    gist, count = waits.most_common(1)[0]
    repeats = [line for line in run if line.gist == gist]
    last, first = repeats[0], repeats[-1]
    # Something else that several ranks say after the last repeat is news too.
    since = run.index(last)
    if {line.gist for line in run[:since]} - {line.gist for line in run[since:]}:
        return None
    seconds = seconds_between(first.whole, last.whole)
    # A stop, or repeats that are spread out, show a real wait. A quick burst needs many more,
    # and a log with no timestamps one more.
    enough = 3 if is_stopped or (seconds or 0) >= _BURST else 100 if seconds else 4
    if count < enough or len({line.speaker for line in repeats}) == count:
        return None
    span = f" over {format_duration(seconds)}" if seconds else ""
    least = "at least " * (len(run) >= len(lines) - 1)
    message = f"the log ends by repeating, {least}{count:,} times{span}: {last.words}"
    is_store = interpret(last.words)[1].category == "store-wait"
    return message, "store-wait" if is_store else "endless-wait", Tier.WAIT


def _without_last_gasp(lines: list[_Line], *, is_stopped: bool) -> list[_Line]:
    """Drops a line that was cut short, or the traceback that the interruption caused."""
    if any(_is_start_of(lines[-1], line) for line in lines[-20:-1]):
        return lines[:-1]
    if is_stopped:
        for index in reversed(range(len(lines))):
            if "Traceback (most recent" in lines[index].words:
                return lines[:index]
            if not split_prefix(lines[index].whole)[1].startswith("  "):
                break
    return lines


def _is_start_of(cut: _Line, line: _Line) -> bool:
    return line.words[:-1].startswith(cut.words) or line.whole[:-1].startswith(cut.whole)
