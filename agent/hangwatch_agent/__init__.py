"""The per-node daemon and the hub."""
