#!/bin/bash
#SBATCH --nodes=1
#SBATCH --time=02:00:00

# The submit folder outlasts the allocation; a node's own disk may not.
srun hangwatch run --incident-dir "$SLURM_SUBMIT_DIR/hangwatch-incidents/$SLURM_JOB_ID" \
    -- pytest -n 4
