"""What a finished job's log says stuck or failed first."""
