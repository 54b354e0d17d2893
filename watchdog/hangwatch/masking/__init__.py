"""Finds secrets in a job's text. Standard library only, since the ledger uses it inside the job."""
