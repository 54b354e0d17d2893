"""The variables through which a watcher announces itself to the job that it starts."""

WATCHER_VARIABLE = "HANGWATCH_WATCHER"
LEDGER_VARIABLE = "HANGWATCH_LEDGER_FILE"
