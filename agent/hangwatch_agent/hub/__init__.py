"""The hub: one verdict for a job on many nodes, and one stream for a fleet."""
