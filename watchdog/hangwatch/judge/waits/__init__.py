"""What each thread waits in, whom it waits for, and where the waiting ends."""
