"""What a watcher does when it has a hub. Nothing here is imported without one."""
