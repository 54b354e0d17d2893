"""Feeds recorded observations to the judge, as they are or changed."""

import functools
import itertools

import msgspec

from benchmarks.accuracy import record
from hangwatch.explain.describe import describe_stall
from hangwatch.incident.model import Incident
from hangwatch.judge.judge import Judge
from hangwatch.observe.model import Snapshot

load = functools.cache(record.load)
replace = msgspec.structs.replace
_BLANK = Incident(id="", created_at="", host="", kind="stall", cause=None, summary="")


def first_verdict(observations, settings):
    """A look that the recording lacks is not waited for, or its absence would pass for health."""
    judge = Judge(settings)
    for observation, following in itertools.pairwise([*observations, None]):
        judge.learn(observation)
        verdicts = judge.assess(last_chance=isinstance(following, Snapshot)).verdicts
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
    return msgspec.to_builtins(describe_stall(verdict, _BLANK))
