"""Where incidents go when the default folder cannot be used."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hangwatch import trust
from hangwatch.config.settings import Settings
from hangwatch.errors import HangwatchError
from hangwatch.incident import store

# As the default of `incident_dir`, it shows afterwards that the user named no folder.
UNNAMED = ""
# Nothing can be made below it, so each incident goes to standard error.
NOWHERE = os.devnull
_INCIDENT_FILE = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}\.json")
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@contextlib.contextmanager
def usable_folder(settings: Settings) -> Iterator[tuple[Settings, str | None]]:
    """The settings with a folder that can be written, and a warning if it is a substitute.

    HangwatchError if the user named one that cannot. A substitute that stays empty is removed.
    """
    folder, warning, substitute = settings.incident_dir or Settings().incident_dir, None, None
    try:
        store.check_writable(Path(folder))
    except (HangwatchError, OSError) as error:
        # Whoever mounts something there has chosen the folder as much as by naming it.
        if settings.incident_dir != UNNAMED or os.path.ismount(folder):
            raise
        substitute = _private_folder()
        folder = substitute or NOWHERE
        warning = f"{error}; they go to {substitute or 'standard error'} instead"
    try:
        yield msgspec.structs.replace(settings, incident_dir=folder), warning
    finally:
        if substitute:
            with contextlib.suppress(OSError):
                os.rmdir(substitute)


def give_to_owner_of_parent(folder: Path) -> None:
    """Root's folder in a user's checkout would be in the way of their next job and their clean-up.

    The files in it stay root's.
    """
    with contextlib.suppress(OSError), trust.reached(folder) as handle:
        parent, own = os.stat("..", dir_fd=handle), os.fstat(handle)
        # The user may have moved another of root's folders to that name meanwhile.
        names = os.listdir(path := f"/proc/self/fd/{handle}")
        is_ours = own.st_uid == os.geteuid() and all(_INCIDENT_FILE.fullmatch(n) for n in names)
        if names and is_ours and trust.is_stranger(parent.st_uid):
            os.chown(path, parent.st_uid, parent.st_gid)


def _private_folder() -> str | None:
    """A new one, since another user could have prepared any name that can be guessed."""
    for parent in filter(os.path.isabs, (os.environ.get("TMPDIR", ""), *_TEMPORARY_FOLDERS)):
        folder = Path(parent, f"hangwatch-incidents-{os.urandom(6).hex()}")
        with contextlib.suppress(HangwatchError, OSError):
            store.check_writable(folder)
            folder.mkdir(0o700)
            return str(folder)
    return None
