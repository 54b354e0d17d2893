"""The only code that signals a job."""
