"""A hang detector and process watchdog for Linux CI runners."""
