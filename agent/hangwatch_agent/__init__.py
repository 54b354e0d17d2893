"""The per-node daemon and the hub."""

# Before any other import, since it keeps PYTHONPATH and the working folder out of our programs.
import hangwatch  # noqa: F401
