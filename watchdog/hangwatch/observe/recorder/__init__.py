"""A rank's Flight Recorder: the collectives that torch has started, and which have finished."""
