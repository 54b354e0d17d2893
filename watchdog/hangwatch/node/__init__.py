"""A whole machine: its processes, its orphans, and the way to its agent."""
