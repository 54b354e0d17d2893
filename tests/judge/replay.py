"""Feeds recorded observations to the judge, as they are or changed."""

import functools
import itertools

import msgspec

from benchmarks.accuracy import record
from hangwatch.explain.describe import describe_stall
from hangwatch.incident.model import Incident
from hangwatch.judge.judge import Judge
from hangwatch.observe.model import Look, Snapshot

load = functools.cache(record.load)
replace = msgspec.structs.replace
BLANK = Incident(id="", created_at="", host="", kind="stall", cause=None, summary="")


def _holds_nothing_up(judge, following):
    """As in the watcher, a look at newcomers alone puts no verdict off."""
    if not isinstance(following, Look):
        return following is not None
    newcomers = {p.pid for p in judge.history.live() if p.first_seen == judge.history.now}
    looked_at = {*following.request.stacks, *following.request.survey}
    return bool(looked_at) and newcomers >= looked_at


def first_verdict(observations, settings):
    """A look that the recording lacks is not waited for, or its absence would pass for health."""
    judge = Judge(settings)
    for observation, following in itertools.pairwise([*observations, None]):
        judge.learn(observation)
        verdicts = judge.assess(last_chance=_holds_nothing_up(judge, following)).verdicts
        if verdicts and isinstance(observation, Snapshot):
            return verdicts[0]
    return None


def verdict_of(name, change=lambda process: process, **settings):
    """`change` rewrites each process of each snapshot."""
    recording = load(name)
    observations = [
        replace(seen, processes=tuple(map(change, seen.processes)))
        if isinstance(seen, Snapshot)
        else seen
        for seen in recording.observations
    ]
    return first_verdict(observations, replace(recording.settings, **settings))


def as_json(verdict):
    incident = describe_stall(verdict, BLANK)
    assert not any("could not be worked out" in note for note in incident.notes), incident.notes
    return msgspec.to_builtins(incident)
