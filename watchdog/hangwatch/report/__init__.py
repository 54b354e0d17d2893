"""Incidents as people read them."""
