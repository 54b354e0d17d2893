#!/bin/sh
# Ends the workers and ranks that a finished or cancelled job left on this runner.
# The runner gives a hook no time limit, and fails the job if the hook fails.
timeout --kill-after=10 120 hangwatch reap || echo "hangwatch reap ended with status $?"
exit 0
