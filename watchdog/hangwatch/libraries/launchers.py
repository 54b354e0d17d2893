"""torchrun, DeepSpeed, accelerate, Horovod and Slurm, and the variables that they give ranks."""

from collections.abc import Mapping

from hangwatch.libraries.rules import (
    CodeRole,
    CodeRule,
    Kind,
    Library,
    Precedence,
    Program,
    ProgramRule,
    RankVariables,
    Trait,
    WaitRule,
)

RANK_VARIABLE = "RANK"
LOCAL_RANK_VARIABLE = "LOCAL_RANK"
WORLD_SIZE_VARIABLE = "WORLD_SIZE"
HOST_VARIABLE = "MASTER_ADDR"
PORT_VARIABLE = "MASTER_PORT"
NODE_COUNT_VARIABLE = "SLURM_NNODES"
SLURM_JOB_VARIABLE = "SLURM_JOB_ID"
SLURM_STEP_VARIABLE = "SLURM_STEP_ID"
# torchrun gives each rank an error file, RUN/attempt_N/RANK/error.json.
ERROR_FILE_VARIABLE = "TORCHELASTIC_ERROR_FILE"
RUN_ID_VARIABLE = "TORCHELASTIC_RUN_ID"
# What may stand before a program's name: an interpreter with its flags, and a folder.
COMMAND_START = r"^(?:\S*python[\d.]* (?:-[a-zA-Z] )*)?(?:\S*/)?"

LIBRARY = Library(
    precedence=Precedence.LAUNCHER,
    packages=("torch", "deepspeed"),
    scripts=("torchrun", "deepspeed", "accelerate"),
    waits=(
        WaitRule("elastic", Kind.STORE, "torchrun's rendezvous", r"next_rendezvous|_exit_barrier|_assign_worker_ranks|_create_tcp_store", r"torch/distributed/elastic/\w+/[\w/]+", traits=Trait.RESTLESS | Trait.AT_MASTER_ADDRESS),
        WaitRule("torchrun", Kind.LAUNCHER, "torchrun's monitor", r"_invoke_run", r"torch/distributed/elastic/agent/server/api", traits=Trait.RESTLESS),
        WaitRule("deepspeed", Kind.LAUNCHER, "the DeepSpeed launcher", r"main", r"deepspeed/launcher/(?:launch|runner)", traits=Trait.RESTLESS),
    ),
    code=(CodeRule(CodeRole.BACKGROUND, r"/elastic/(?:timer|rendezvous/utils\.py|multiprocessing/tail_log\.py)"),),
    programs=(
        ProgramRule(Program.LAUNCHER, rf"{COMMAND_START}(?:torchrun|deepspeed|accelerate|accelerate-launch|srun|horovodrun)(?: |$)"),
        ProgramRule(Program.LAUNCHER, r"^\S+ (?:-[a-zA-Z] )*-m (?:torch\.distributed\.(?:run|launch)|deepspeed\.launcher\.\w+|accelerate\.commands\.launch)(?: |$)"),
    ),
    ranks=(
        RankVariables(RANK_VARIABLE, WORLD_SIZE_VARIABLE, "LOCAL_WORLD_SIZE"),
        RankVariables(LOCAL_RANK_VARIABLE, WORLD_SIZE_VARIABLE, "LOCAL_WORLD_SIZE", fallback=True),
        RankVariables("SLURM_PROCID", "SLURM_NTASKS", fallback=True, needs_group=True),
    ),
    variables=(HOST_VARIABLE, PORT_VARIABLE, RUN_ID_VARIABLE, NODE_COUNT_VARIABLE),
)  # fmt: skip


def torchrun_token(variables: Mapping[str, str]) -> str | None:
    """Equal for the ranks of one torchrun. Its run id alone is often just "none"."""
    if not {RUN_ID_VARIABLE, ERROR_FILE_VARIABLE, RANK_VARIABLE} <= variables.keys():
        return None
    folder = variables[ERROR_FILE_VARIABLE].rsplit("/", 3)[0]
    return folder or f"{variables[RUN_ID_VARIABLE]}:{variables.get(PORT_VARIABLE)}"
