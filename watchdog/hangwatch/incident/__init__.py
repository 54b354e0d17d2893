"""The incident: its types, its file and what is kept out of it."""
