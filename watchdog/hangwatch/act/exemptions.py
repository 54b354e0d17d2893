"""Which processes the keep patterns and the agent's rules spare."""

from collections.abc import Sequence

from hangwatch.act.keep import is_kept
from hangwatch.config.agent_file import Exemption
from hangwatch.orphans.model import Identity, Machine, Resident
from hangwatch.orphans.scope import matches


def is_spared(machine: Machine, exemptions: Sequence[Exemption], process: Resident) -> bool:
    """Rules match a job's first process, and the process itself where no job is known."""
    subject = job.root if (job := machine.job(process)) else process
    keep, watch = list[str](), True
    for exemption in exemptions:
        if matches(exemption.selector, subject):
            keep += exemption.keep
            watch = watch if exemption.watch is None else exemption.watch
    return not watch or is_kept(process.command, process.variables, keep)


def spared_since(machine: Machine, exemptions: Sequence[Exemption], start: int) -> set[Identity]:
    """The spared ones that are young enough to descend from a process that began at `start`."""
    younger = (process for process in machine.residents.values() if process.start >= start)
    return {process.identity for process in younger if is_spared(machine, exemptions, process)}
