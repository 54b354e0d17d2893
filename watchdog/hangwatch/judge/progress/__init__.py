"""When each unit last did work."""
