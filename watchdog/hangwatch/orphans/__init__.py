"""Finds and ends the processes that have outlived their owner."""
