"""Works pulses into the history, and the samples that follow them."""

import copy

from msgspec.structs import replace

from hangwatch.judge.progress.step import Step
from hangwatch.judge.records import ProcessHistory, ThreadHistory
from hangwatch.observe.model import ProcessSample, Pulse, Snapshot


def _backdate(thread: ThreadHistory, now: float) -> None:
    """A thread that has slept ever since a pulse did all that its sample shows before then."""
    felt, thread.felt = thread.felt, None
    if felt and felt.run_ns == thread.sample.run_ns and thread.sample.state == "S":
        thread.last = {kind: felt.at if at == now else at for kind, at in thread.last.items()}
        thread.woke_at = min(thread.woke_at, felt.at)


class PulsedStep(Step):
    """For a job whose processes were last sampled at different times."""

    def go_on(self, snapshot: Snapshot, now: float, seconds: float) -> None:
        """To a partial snapshot. What is known of the job's pipes and children stands."""
        self.before, self.now, self.seconds, self.tick = self.now, now, seconds, snapshot.tick

    def feel(self, process: ProcessHistory, pulse: Pulse) -> None:
        for tid, run_ns in pulse.run_ns.items():
            process.threads[tid].feel(run_ns, self.now)
        if pulse.heartbeat != (old := process.sample).heartbeat:
            process.sample = replace(old, heartbeat=pulse.heartbeat)
            self._follow_tests(process)
            self._follow_beats(process, old)

    def catch_up(self, process: ProcessHistory, sample: ProcessSample, time: float) -> None:
        """As `advance`, over all the time since the process's own last sample."""
        step, (before, read_at) = self, process.read_at
        if before != self.before:
            step = copy.copy(self)
            step.before, step.seconds = before, max(time - read_at, 1e-3)
        step.advance(process, sample)
        process.read_at = self.now, time
        for thread in process.threads.values():
            _backdate(thread, self.now)
