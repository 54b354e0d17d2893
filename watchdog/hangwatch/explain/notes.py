"""What an incident says about how it was watched, as opposed to the hang itself."""

from hangwatch.incident.model import Incident

TOO_MANY_SECRETS = "cut: the job has too many secrets to mask them all, so its output is left out"


def went_on(summary: str) -> str:
    return f"after the first ending, the hang went on: {summary}"


def continued_as(incident_id: str) -> str:
    return f"continued as {incident_id}, which covers the other nodes too"


def no_stall(*, has_ended: bool, is_suspended: bool) -> str:
    state = "has ended" if has_ended else "is suspended" if is_suspended else "is making progress"
    return f"no stall: the job {state}"


def for_pytest(incident: Incident, path: str | None) -> str:
    """The line that the stuck test's report gets."""
    where = f" [{path}]" if path else ""
    return f"hangwatch: {incident.cause}: {incident.summary}{where}"
