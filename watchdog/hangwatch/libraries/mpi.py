"""Open MPI and MPICH."""

from hangwatch.libraries.launchers import COMMAND_START
from hangwatch.libraries.rules import Library, Program, ProgramRule, RankVariables

LIBRARY = Library(
    programs=(ProgramRule(Program.LAUNCHER, rf"{COMMAND_START}(?:mpirun|mpiexec(?:\.hydra)?|orterun|prterun)(?: |$)"),),
    ranks=(
        RankVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", any_program=True),
        RankVariables("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", any_program=True),
    ),
)  # fmt: skip
