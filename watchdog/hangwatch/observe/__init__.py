"""Turns the machine into plain, immutable data. Decides nothing."""
