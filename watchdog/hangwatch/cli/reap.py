"""`hangwatch reap`."""

import contextlib
import os
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import click
import msgspec

from hangwatch.act.keep import is_kept
from hangwatch.cli.options import setting_flags, start_reporting
from hangwatch.errors import HangwatchError
from hangwatch.incident import store
from hangwatch.incident.model import Incident
from hangwatch.node import control
from hangwatch.node.census import Census
from hangwatch.node.finder import Finder
from hangwatch.node.model import Node, Resident, Roster
from hangwatch.node.options import given_options, option_flags, runtime_dir_flag
from hangwatch.node.patience import Patience
from hangwatch.node.proof import Orphan
from hangwatch.node.reaper import Batch, reap
from hangwatch.node.scope import SCOPE_OPTIONS, Selector, is_ours_to_watch, scope_from
from hangwatch.observe.table import ProcessTable
from hangwatch.report.safety import inert
from hangwatch.settings import OPTIONS, Settings, load_settings
from hangwatch.text import shorten

SOME_SURVIVED = 1
_SECOND_LOOK_SECONDS = 0.3
_PATIENCE_SECONDS = 6.0
_PARALLEL_JOBS = 8


def _ask_agent(runtime_dir: str | None) -> control.Recollection:
    """An agent that happens to run knows more: who belonged to whom, and what to keep."""
    with contextlib.suppress(HangwatchError):
        known = control.ask_for(control.Recollection, control.Question(ask="roster"), runtime_dir)
        if known.epoch == control.epoch():
            return known
    return control.Recollection(epoch=control.epoch(), roster=Roster())


def _find(table: ProcessTable, roster: Roster, scope: Selector, settings: Settings) -> list[Batch]:
    patience = Patience(_PATIENCE_SECONDS)
    census = Census(table, patience)

    def is_spared(process: Resident) -> bool:
        return is_kept(process.command, process.variables, settings.keep)

    def in_scope(process: Resident) -> bool:
        return is_ours_to_watch(process) and scope.matches(process)

    def look() -> list[Orphan]:
        census.refresh(thorough=True)
        return Finder(patience).find(node(), in_scope, is_spared).orphans

    def node() -> Node:
        return Node(census.residents, roster, os.getpid())

    roster.jobs = {key: job for key, job in roster.jobs.items() if scope.matches(job.root)}
    # /proc is no snapshot, so a process counts only if it is an orphan in two looks.
    if not (first := {orphan.process.identity for orphan in look()}):
        return []
    time.sleep(_SECOND_LOOK_SECONDS)
    families = defaultdict(list)
    for orphan in look():
        if orphan.root in first:
            families[orphan.family].append(orphan)
    jobs = (node().job(orphans[0].process) for orphans in families.values())
    return [
        Batch(orphans, settings, job.origin.job if job else None)
        for orphans, job in zip(families.values(), jobs, strict=True)
    ]


def _print(incidents: list[Incident]) -> None:
    for incident in incidents:
        outcomes = {action.pid: action.outcome for action in incident.actions}
        for process in incident.processes:
            outcome = outcomes.get(process.pid, "exited")
            said = {"dry-run": "would end", "exited": "ended"}.get(outcome, outcome)
            command = shorten(process.command, 120)
            click.echo(inert(f"{said}: pid {process.pid} ({command}): {process.orphan_reason}"))
    if not incidents:
        click.echo("no orphans")


@click.command("reap")
@click.option("--dry-run", is_flag=True, help="Find and record them, and send no signal.")
@click.option("--json", "as_json", is_flag=True, help="Print their incidents as a JSON list.")
@setting_flags("incident_dir", "keep", "kill_grace", "publish", "keys")
@option_flags(SCOPE_OPTIONS)
@runtime_dir_flag
def command(dry_run: bool, as_json: bool, runtime_dir: str | None, **flags: object) -> int:
    """End this node's orphaned workers now.

    Root ends everybody's, and any other user their own.
    """
    scope = scope_from(given_options(SCOPE_OPTIONS, flags, os.environ))
    settings = load_settings({name: flags[name] for name in flags.keys() & OPTIONS}, Settings())
    known = _ask_agent(runtime_dir)
    settings = msgspec.structs.replace(settings, hub=None, keep=(*settings.keep, *known.keep))
    table = ProcessTable()
    with start_reporting(settings) as (reporter, _), ThreadPoolExecutor(_PARALLEL_JOBS) as pool:
        batches = _find(table, known.roster, scope, settings)
        reaped = pool.map(lambda b: reap(b._replace(dry_run=dry_run), table, reporter), batches)
        incidents = list(filter(None, reaped))
    if as_json:
        click.echo(b"[" + b",".join(store.encode(i).strip() for i in incidents) + b"]")
    else:
        _print(incidents)
    outcomes = {action.outcome for incident in incidents for action in incident.actions}
    return SOME_SURVIVED if outcomes & {"denied", "unkillable"} else 0
