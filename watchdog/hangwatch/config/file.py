"""Reads a TOML file, and says whether another user could have written it."""

import codecs
import os
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from hangwatch import trust
from hangwatch.errors import HangwatchError
from hangwatch.text import shorten

MAX_FILE_BYTES = 1 << 20


class ConfigFile(NamedTuple):
    """`distrust` says why a privileged hangwatch must not obey it. `owner` is the user who can
    change it: its own, or else its folder's."""

    path: Path
    text: str
    owner: int
    distrust: str | None

    def parse(self) -> dict[str, Any]:
        return _parse_toml(self.text, self.path)


def read_config(path: Path) -> ConfigFile:
    """As editors save it: with or without a BOM, UTF-8 or UTF-16."""
    try:
        with trust.open_to_read(path) as file:
            status, data = os.fstat(file.fileno()), file.read(MAX_FILE_BYTES + 1) or b""
        folder_owner = path.parent.stat().st_uid
    except OSError as error:
        raise HangwatchError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise HangwatchError(f"{path} is larger than the limit of 1 MiB")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if trust.is_stranger(folder_owner) and not trust.is_stranger(status.st_uid):
        return ConfigFile(path, text, folder_owner, f"its folder belongs to uid {folder_owner}")
    return ConfigFile(path, text, status.st_uid, trust.distrust(status))


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return dict(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        # The line shows the key, and any character that only looks like a space or a quote.
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
        quoted = f": {shorten(ascii(line.strip(' ')), 100)}" if at or "at end" in str(error) else ""
        raise HangwatchError(f"{path} is not valid TOML: {error}{quoted}") from None
