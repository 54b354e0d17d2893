"""Incident files: one `<id>.json` each, always replaced atomically."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from hangwatch import trust
from hangwatch.errors import HangwatchError
from hangwatch.incident.audience import file_mode
from hangwatch.incident.model import Incident


def new_identity() -> tuple[str, str]:
    """An id that sorts by time, and that time in RFC 3339."""
    now = time.gmtime()
    identifier = f"{time.strftime('%Y%m%dT%H%M%SZ', now)}-{os.urandom(4).hex()}"
    return identifier, time.strftime("%Y-%m-%dT%H:%M:%SZ", now)


def encode(incident: Incident) -> bytes:
    return msgspec.json.format(encode_with(msgspec.json.encode, incident), indent=1) + b"\n"


def encode_with(encoder: Callable[[object], bytes], value: msgspec.Struct) -> bytes:
    """A path or a variable that is not UTF-8 must not cost the incident."""
    try:
        return encoder(value)
    except UnicodeEncodeError:
        return encoder(_without_surrogates(msgspec.to_builtins(value)))


def _without_surrogates(value: object) -> object:
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case dict():
            return {key: _without_surrogates(item) for key, item in value.items()}
        case list() | tuple():
            return [_without_surrogates(item) for item in value]
    return value


def check_writable(folder: Path) -> None:
    """Raise unless `folder` can be written or created. Creates nothing."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not os.path.isdir(existing):
        raise HangwatchError(f"cannot write incidents to {folder}: {existing} is not a folder")
    # access() tells root that /proc and /sys are writable.
    is_virtual = os.statvfs(existing).f_blocks == 0 and existing.parts[1:2] in (("proc",), ("sys",))
    if is_virtual or not os.access(existing, os.W_OK | os.X_OK, effective_ids=True):
        raise HangwatchError(f"cannot write incidents to {folder}: {existing} is not writable")
    try:
        with trust.reached(existing):
            pass
    except OSError as error:
        raise HangwatchError(f"cannot write incidents to {folder}: {error.strerror}") from None


def write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Readers see the old file or the new one, also after a crash or a power cut."""
    temporary = f".{path.stem}.{os.urandom(4).hex()}.tmp"
    with trust.reached(path.parent, create=True) as folder:
        try:
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            with open(fd, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(fd)
            os.replace(temporary, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise
        # Some network file systems cannot sync a folder; the file is in place all the same.
        with contextlib.suppress(OSError):
            fd = os.open(".", os.O_RDONLY, dir_fd=folder)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)


def save(folder: Path, incident: Incident) -> Path:
    path = folder / f"{incident.id}.json"
    write_atomically(path, encode(incident), file_mode(incident))
    return path
