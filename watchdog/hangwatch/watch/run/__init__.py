"""What only `run` needs: the job as our child, with its signals, terminal and exit code."""
