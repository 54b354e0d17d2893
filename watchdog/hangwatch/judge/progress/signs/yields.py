"""An event loop that is busy only because a task polls without sleeping."""

from collections.abc import Mapping

from hangwatch.judge.progress.signs.reading import Level, Reading
from hangwatch.judge.progress.signs.states import NewState, Spin
from hangwatch.libraries.matching import roles_of_call
from hangwatch.libraries.rules import CodeRole


def _has(role: CodeRole, level: Level) -> bool:
    return role in roles_of_call(level.file, level.function)


class YieldingTasks:
    """It follows the tasks that have been seen in `sleep(0)`."""

    def __init__(self) -> None:
        self._states: dict[int, NewState] = {}
        self._other_work_at = 0.0

    def __contains__(self, task: int) -> bool:
        return task in self._states

    def see(self, reading: Reading, tasks: Mapping[int, tuple[Level, ...]]) -> None:
        self._states = {
            task: self._states.get(task) or NewState()
            for task, levels in tasks.items()
            if task in self._states or (levels and _has(CodeRole.YIELDS_AT_ONCE, levels[-1]))
        }
        for task, states in self._states.items():
            states.see(reading._replace(levels=tasks[task], is_in_native_code=False))
        starts = (at for at, level in enumerate(reading.levels) if _has(CodeRole.CALLS_BACK, level))
        inside = reading.levels[max(starts, default=len(reading.levels)) + 1 :]
        running = [level for level in inside if not _has(CodeRole.SCHEDULES, level)]
        known = {(level.file, level.function) for task in self._states for level in tasks[task]}
        if running and (running[0].file, running[0].function) not in known:
            self._other_work_at = reading.now

    @property
    def spin(self) -> Spin | None:
        spins = [states.spin for states in self._states.values()]
        polling = [spin for spin in spins if spin and spin.polls]
        if not polling or len(polling) < len(spins):
            return None
        newest = max(polling, key=lambda spin: spin.since)
        return newest._replace(since=max(newest.since, self._other_work_at))
