"""What hangwatch's programs say to each other: over ZeroMQ, and on the agent's socket."""
