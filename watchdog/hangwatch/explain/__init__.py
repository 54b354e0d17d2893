"""Turns verdicts into sentences and incidents, and masks the secrets in them."""
