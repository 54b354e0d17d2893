"""Incidents over ZeroMQ."""
