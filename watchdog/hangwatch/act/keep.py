"""The keep list: what is never ended, whatever the verdict."""

import fnmatch
import re
from collections.abc import Mapping, Sequence

from hangwatch.observe.variables import KEEP_VARIABLE
from hangwatch.patterns import is_found

# These outlive a build on purpose, and the next job needs them.
BUILD_DAEMONS = re.compile(
    r"^(?:\S*/)?(?:sccache|sccache-dist|distccd|iceccd|buildkitd|dockerd|containerd\S*|watchman"
    r"|ssh-agent|gpg-agent|buck2?-daemon|buck2d\S*|pantsd|slurmstepd:?"
    r"|nvidia-cuda-mps-\w+|nvidia-persistenced|Runner\.(?:Listener|Worker)|gitlab-runner"
    r"|buildkite-agent|Agent\.(?:Listener|Worker))(?: |$)"
    r"|^(?:bazel|blaze)\("
    r"|^(?:\S*/)?java .*(?:GradleDaemon|KotlinCompileDaemon|A-server\.jar|mvnd)"
    r"|^(?:\S*/)?adb .*fork-server"
)
# These may serve other jobs too, but a stuck job's ranks below them are that job's to lose.
_MPI_DAEMONS = re.compile(r"^(?:\S*/)?(?:orted|prted|hydra_pmi_proxy)(?: |$)")


def _matches(pattern: str, command: str) -> bool:
    """As text, a glob or a regular expression: keeping too much is the safer mistake."""
    expressions = (rf"\A{fnmatch.translate(pattern)}", pattern)
    return pattern in command or any(is_found(each, command) for each in expressions)


def is_kept(command: str, variables: Mapping[str, str], patterns: Sequence[str]) -> bool:
    return bool(_MPI_DAEMONS.search(command)) or keeps_its_descendants(command, variables, patterns)


def keeps_its_descendants(
    command: str, variables: Mapping[str, str], patterns: Sequence[str]
) -> bool:
    return (
        variables.get(KEEP_VARIABLE) == "1"
        or BUILD_DAEMONS.search(command) is not None
        or any(_matches(pattern, command) for pattern in patterns)
    )
