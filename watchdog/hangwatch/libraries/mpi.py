"""Open MPI, MPICH and mpi4py."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hangwatch.libraries.launchers import COMMAND_START
from hangwatch.libraries.rules import (
    CallRule,
    Effect,
    Kind,
    Library,
    Precedence,
    Program,
    ProgramRule,
    RankVariables,
    Trait,
    WaitRule,
)

SHARED_OBJECTS = rb"/libmpi(?:ch|_\w+)?\.so"
# Open MPI 5 gives each job a name of its own. Version 4 has only the address of its mpirun.
JOB_VARIABLES = ("PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri")

_COLLECTIVES = r"(?i:barrier|bcast|(?:neighbor_)?(?:all)?(?:gather|scatter|toall)[vw]?|(?:all)?reduce(?:_scatter(?:_block)?)?|(?:ex)?scan)"
_TRANSFERS = r"(?i:[sr]?send|m?recv|sendrecv(?:_replace)?|m?probe|wait(?:all|any|some)?)"
_TESTS = r"(?i:test(?:all|any|some)?|im?probe|get_status)"
_SETUP = r"Init(?:_thread)?|Comm_(?:dup|split|create|accept|connect|spawn|disconnect)\w*|Intercomm_\w+|Cart_create|Win_(?:create|allocate|fence|free|lock|wait)\w*"
_SHARED_FILE_CALLS = (
    r"(?:open|close|sync|set_\w+|preallocate|seek_shared|(?:read|write)\w*_(?:all|ordered)\w*)"
)
_STORAGE_CALLS = r"p(?:read|write)v?(?:64)?|f(?:data)?sync|aio_suspend(?:64)?|close"

LIBRARY = Library(
    # Where MPI moves GPU memory, it waits in the driver for the other ranks.
    precedence=Precedence.MESSAGE_PASSING,
    packages=("mpi4py",),
    waits=(
        WaitRule("mpi-finalize", Kind.COLLECTIVE, "MPI_Finalize", r"^(?:P?MPI_Finalize|ompi_mpi_finalize)$", traits=Trait.RESTLESS | Trait.SPINS | Trait.LEAVES),
        WaitRule("mpi-collective", Kind.COLLECTIVE, "MPI_{1}", rf"^P?MPI_({_COLLECTIVES}|{_SETUP}|File_{_SHARED_FILE_CALLS})(?:_c)?$", traits=Trait.RESTLESS | Trait.SPINS | Trait.MOVES_DATA),
        WaitRule("mpi-transfer", Kind.TRANSFER, "MPI_{1}", rf"^P?MPI_({_TRANSFERS})(?:_c)?$", traits=Trait.RESTLESS | Trait.SPINS),
        WaitRule("mpi-test", Kind.TRANSFER, "MPI_{1}", rf"^P?MPI_({_TESTS})$", traits=Trait.RESTLESS | Trait.SPINS | Trait.ONLY_ASKS),
        WaitRule("mpi", Kind.COLLECTIVE, "MPI", r"/lib(?:mpi(?:ch)?|open-pal)\.so", traits=Trait.RESTLESS | Trait.SPINS | Trait.GENERIC | Trait.WHOLE_LIBRARY),
    ),
    callees=(
        WaitRule("mpi4py-collective", Kind.COLLECTIVE, "{1}", rf"^mpi4py\.MPI\.({_COLLECTIVES})$", traits=Trait.RESTLESS | Trait.SPINS | Trait.HIDES_ITS_MEANS | Trait.MOVES_DATA),
        WaitRule("mpi4py-transfer", Kind.TRANSFER, "{1}", rf"^mpi4py\.MPI\.({_TRANSFERS})$", traits=Trait.RESTLESS | Trait.SPINS | Trait.HIDES_ITS_MEANS),
    ),
    polled=(
        WaitRule("mpi-poll", Kind.TRANSFER, "a loop that polls MPI", rf"^mpi4py\.MPI\.\w+\.{_TESTS}$", traits=Trait.RESTLESS),
    ),
    calls=(CallRule(Effect.ASKS, rf"mpi4py\.MPI\.{_TESTS}"),),
    # Reading, writing, reducing and copying, inside a call that may also wait.
    work=rf":P?MPI_File_(?!{_SHARED_FILE_CALLS})|:mca_fbtl_|:ADIOI_\w+_(?:Read|Write)Contig|:MPIR_(?:Reduce_local|Localcopy|Typerep_(?:un)?pack)|:ompi_op_\w+buff_|:(?:__)?(?:libc_)?(?:{_STORAGE_CALLS}|process_vm_(?:read|write)v)$",
    programs=(ProgramRule(Program.LAUNCHER, rf"{COMMAND_START}(?:mpirun|mpiexec(?:\.hydra)?|orterun|prterun|hydra_pmi_proxy|orted|prted)(?: |$)"),),
    ranks=(
        RankVariables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", any_program=True),
        RankVariables("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", any_program=True),
    ),
)  # fmt: skip


def job_name(variables: Mapping[str, str], commands: Iterable[Sequence[str]]) -> str | None:
    """Equal on every node of one job. `commands` are those of a rank's ancestors."""
    if name := " ".join(filter(None, map(variables.get, JOB_VARIABLES))):
        return name
    # MPICH's ranks know only their proxy, which has the address of mpiexec.
    pattern = r"(?:^|/)hydra_pmi_proxy .*?--control-port (\S+)"
    return next((m[1] for argv in commands if (m := re.search(pattern, " ".join(argv[:64])))), None)
