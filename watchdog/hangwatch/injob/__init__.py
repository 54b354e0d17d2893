"""What runs inside the job. Standard library only."""
