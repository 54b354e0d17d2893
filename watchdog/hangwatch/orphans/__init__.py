"""Finds the processes that have outlived their owner. `proof` has all of the rules.

Its facts come from `census` and `finder` for a whole machine, and from `watched` for one job.
"""
