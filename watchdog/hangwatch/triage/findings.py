"""Telling causes from consequences, and folding repeats.

Errors belong together if they are in one test's report or, outside a test run, near each other.
Such a set is an episode, and the error that explains most in it is its cause.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hangwatch.triage.catalogue import Category, Meaning, Tier
from hangwatch.triage.errors import Boundary, Error

MAX_FINDINGS = 1000
_EPISODE_GAP = 1 << 18
_MAX_RANKS = 1024
_BUILD_FAILED = re.compile(r"Error (?:building extension '([^']+)'|compiling objects)")
_FOLDER = re.compile(r"^\S*/")


@dataclass
class LoggedError:
    """An error and its repeats. `leads` counts the episodes whose first cause it is."""

    meaning: Meaning
    message: str
    test: str | None
    count: int = 1
    ranks: set[int] = field(default_factory=set)
    is_cause: bool = False
    leads: int = 0

    @property
    def category(self) -> Category:
        return self.meaning.category


def _fold(findings: dict[Meaning, LoggedError], new: LoggedError) -> None:
    if new.meaning not in findings and len(findings) >= MAX_FINDINGS:
        meaning = new.meaning._replace(key="")
        new = replace(new, meaning=meaning, message="other errors, too many to list", leads=0)
    if (known := findings.setdefault(new.meaning, new)) is not new:
        known.count += new.count
        known.leads += new.leads
        # "Worker 0 exited" is a cause only for want of a better one.
        agree = all if new.meaning.tier is Tier.AFTERMATH else any
        known.is_cause = agree((known.is_cause, new.is_cause))
        if len(known.ranks) < _MAX_RANKS:
            known.ranks |= new.ranks


def join_build_errors(episode: Iterable[LoggedError]) -> list[LoggedError]:
    """A failed build and what the compiler said about it are one finding."""
    findings = list(episode)
    builds = [f for f in findings if f.meaning[:2] == ("extension-build", Tier.FAULT)]
    failed = [(f, found) for f in builds if (found := _BUILD_FAILED.search(f.message))]
    said = [f for f in builds if not _BUILD_FAILED.search(f.message)]
    if not said:
        return findings
    for finding, found in failed:
        reason = _FOLDER.sub("", said[0].message)
        finding.message = (
            f"Error building extension{f' {found[1]!r}' if found[1] else ''}: {reason}"
        )
        finding.meaning = finding.meaning._replace(key=finding.message)
    dropped = {id(finding) for finding in (said if failed else said[1:])}
    return [finding for finding in findings if id(finding) not in dropped]


def _mark_causes(episode: list[LoggedError]) -> None:
    def is_specific(finding: LoggedError) -> bool:
        return finding.meaning.tier is Tier.FAULT and finding.category != "exception"

    candidates = [f for f in episode if f.meaning.tier <= Tier.WAIT]
    first = candidates[0] if candidates else min(episode, key=lambda f: f.meaning.tier)
    if first.meaning.tier is Tier.WAIT:
        # An unknown exception after a wait is the clean-up failing, unless it is another rank's.
        elsewhere = [
            f
            for f in candidates
            if f.meaning.tier is Tier.FAULT
            and f.ranks
            and first.ranks
            and not f.ranks & first.ranks
        ]
        first = next(iter([*filter(is_specific, episode), *elsewhere]), first)
    first.leads = 1
    for finding in episode:
        is_like_first = finding.meaning[:2] == first.meaning[:2] and first.category != "exception"
        finding.is_cause = finding is first or is_like_first or is_specific(finding)


class Findings:
    """The errors of one or more logs, in bounded memory."""

    def __init__(self) -> None:
        self._all: dict[Meaning, LoggedError] = {}
        self._echoes: dict[Meaning, LoggedError] = {}
        self._episode: dict[Meaning, LoggedError] = {}
        self._test: str | None = None
        self._last_position = 0

    def add(self, event: Error | Boundary) -> None:
        if isinstance(event, Boundary):
            if event.test is None or event.test != self._test:
                self._close_episode()
            self._test = event.test
            return
        if event.position - self._last_position > _EPISODE_GAP and self._test is None:
            self._close_episode()
        self._last_position = event.position
        ranks = set() if event.rank is None else {event.rank}
        finding = LoggedError(event.meaning, event.message, self._test, ranks=ranks)
        _fold(self._echoes if event.is_echo else self._episode, finding)

    def ranked(self) -> list[LoggedError]:
        """Causes first, and among them the one that explains most. Ties keep the log's order."""
        self._close_episode()
        findings = list(self._all.values())
        findings += [
            replace(echo, is_cause=True, leads=echo.count)
            for echo in self._echoes.values()
            if not _is_printed_in_full(echo, self._all.values())
        ]
        return sorted(findings, key=_order)

    def _close_episode(self) -> None:
        if not self._episode:
            return
        episode = join_build_errors(self._episode.values())
        self._episode = {}
        _mark_causes(episode)
        for finding in episode:
            _fold(self._all, finding)


def _order(finding: LoggedError) -> tuple[bool, bool, int]:
    return not finding.is_cause, finding.meaning.tier is Tier.AFTERMATH, -finding.leads


def _is_printed_in_full(echo: LoggedError, findings: Iterable[LoggedError]) -> bool:
    """pytest cuts its summary's messages to the terminal's width, with dots."""
    start = echo.message.partition("...")[0][:20]
    return any(
        finding.meaning == echo.meaning
        or finding.message.startswith(start)
        or finding.category == echo.category != "exception"
        for finding in findings
    )
