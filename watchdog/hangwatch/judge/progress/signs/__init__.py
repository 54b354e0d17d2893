"""Signs of progress in a thread's states. Each detector has `see(reading)`, and a memory."""
