"""Reads a Python process from outside: its stacks, a few objects, and its source."""
