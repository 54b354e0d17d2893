"""Turns observations into verdicts. No I/O and no clock, so recorded hangs replay."""
