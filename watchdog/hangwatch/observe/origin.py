"""Where a job came from: facts that its first process may change or take with it."""

from collections.abc import Mapping
from typing import NamedTuple

from hangwatch.incident.model import CiJob, Job
from hangwatch.incident.sealing import seal
from hangwatch.libraries.pytest import TEST_VARIABLE
from hangwatch.linux import jobfiles, procfs
from hangwatch.masking.secrets import Secrets, join_arguments
from hangwatch.text import shorten

_LEG_VARIABLE = "RUNNER_TRACKING_ID"
# Each system's job id and link, as templates over its variables.
_CI_SYSTEMS = (
    (
        "github",
        "{GITHUB_RUN_ID}/{GITHUB_RUN_ATTEMPT}/{GITHUB_JOB}",
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
    ),
    ("gitlab", "{CI_JOB_ID}", "{CI_JOB_URL}"),
    ("buildkite", "{BUILDKITE_JOB_ID}", "{BUILDKITE_BUILD_URL}"),
    ("azure", "{SYSTEM_JOBID}", ""),
    ("jenkins", "{BUILD_TAG}", "{BUILD_URL}"),
    ("slurm", "{SLURM_JOB_ID}", ""),
)


def _names(template: str) -> list[str]:
    return [part.partition("}")[0] for part in template.split("{")[1:]]


CI_VARIABLES = frozenset(
    name for _, *templates in _CI_SYSTEMS for name in _names("".join(templates))
) | {_LEG_VARIABLE}


class Origin(NamedTuple):
    """`outer_test` is the test that started the job, and so is not one of the job's own."""

    job: Job
    stdin: str | None
    outer_test: str | None
    ancestors: tuple[int, ...]


def ci_job(variables: Mapping[str, str]) -> CiJob | None:
    for system, identifier, link in _CI_SYSTEMS:
        if variables.get(_names(identifier)[0]):
            known = {name: variables.get(name, "") for name in CI_VARIABLES}
            url = link.format_map(known) if all(known[name] for name in _names(link)) else ""
            # Steps overwrite it to keep a daemon from the runner's clean-up.
            is_runners = system == "github" and known[_LEG_VARIABLE].startswith("github_")
            return CiJob(
                system=system,
                id=shorten(identifier.format_map(known).strip("/"), 200),
                url=url or None,
                leg=shorten(known[_LEG_VARIABLE], 200) if is_runners else None,
            )
    return None


def describe_job(
    pid: int,
    argv: tuple[str, ...],
    source: int,
    variables: Mapping[str, str],
    secrets: Secrets | None = None,
) -> Origin:
    """`source` is the process to read the rest from: the job, or ourselves as its parent.

    Without `secrets`, `variables` are the whole environment. The job's description is masked here
    because it is also logged and shown, and outlives the process that had the secrets.
    """
    secrets = secrets or Secrets(variables)
    secrets.learn_arguments(argv)
    try:
        uid: int | None = jobfiles.owner(source)
    except OSError:
        uid = None
    job = Job(
        pid=pid,
        command=join_arguments(argv),
        uid=uid,
        cwd=procfs.link(f"/proc/{source}/cwd"),
        ci=ci_job(variables),
    )
    ancestors = (*([source] if source != pid else []), *procfs.ancestors(source))
    stdin = procfs.link(f"/proc/{source}/fd/0")
    return Origin(seal(job, secrets), stdin, variables.get(TEST_VARIABLE), ancestors)


def read_origin(pid: int) -> Origin:
    # Imported here, since `run` starts its job without reading any process's memory.
    from hangwatch.observe.variables import current_variables, secrets_of, variables_at_exec

    variables = current_variables(pid, CI_VARIABLES) | variables_at_exec(pid, [TEST_VARIABLE])
    return describe_job(pid, procfs.argv(pid), pid, variables, secrets_of(pid))
