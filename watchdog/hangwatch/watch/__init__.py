"""The loop that `run`, `attach` and the agent share: observe, judge, record, act, tell."""
