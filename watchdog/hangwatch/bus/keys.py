"""The folder of CURVE keys, in ZeroMQ's certificate format.

server.key_secret   the pair that this machine binds with
allowed/NAME.key    the clients that it admits
client.key_secret   the pair that this machine connects with
server.key          the server that it connects to
clients/NAME/       the last two files, ready to be moved to another machine
"""

import contextlib
import errno
import os
import re
import shlex
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import zmq

from hangwatch import trust
from hangwatch.decoding import decode_leniently
from hangwatch.errors import HangwatchError
from hangwatch.incident.store import write_atomically

SERVER_SECRET = "server.key_secret"
SERVER_PUBLIC = "server.key"
CLIENT_SECRET = "client.key_secret"
ALLOWED = "allowed"
CLIENTS = "clients"
LOCAL_CLIENT = "local"
MAX_KEY_FILE_BYTES = 1 << 16

_CLIENT_NAME = re.compile(r"\w[\w.@-]{0,99}", re.ASCII)


class KeyPair(NamedTuple):
    """Both in Z85, as socket options take them."""

    public: bytes
    secret: bytes


def _read_key(path: Path, field: str) -> bytes:
    # Not zmq.auth.load_certificate: it checks nothing, and would wait for ever on a pipe.
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            data = file.read(MAX_KEY_FILE_BYTES) if stat.S_ISREG(status.st_mode) else b""
        owners = status.st_uid, path.parent.stat().st_uid
    except OSError as error:
        raise HangwatchError(f"cannot read the key {path}: {error.strerror}") from None
    text = "".join(decode_leniently([data]))
    pattern = rf"""\s*{field}\s*=\s*["']([-0-9a-zA-Z.:+=^!/*?&<>()\[\]{{}}@%$#]{{40}})["']"""
    match = next(filter(None, (re.match(pattern, line) for line in text.splitlines())), None)
    if match is None or not _is_key(key := match[1].encode()):
        raise HangwatchError(f"{path} is not a key file: it has no valid {field}")
    if field == "secret-key" and status.st_mode & stat.S_IRWXO:
        raise HangwatchError(f"{path} is open to every user; run: chmod 600 {_quoted(path)}")
    if any(map(trust.is_stranger, owners)) or trust.distrust(status):
        raise HangwatchError(
            f"another user can change {path}, and hangwatch is privileged; "
            "give the keys to root, with `chown -R root` and `chmod -R go-w`"
        )
    return key


def _is_key(z85: bytes) -> bool:
    try:
        zmq.curve_public(z85)
    except zmq.ZMQError:
        return False
    return True


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _read_pair(path: Path) -> KeyPair:
    secret = _read_key(path, "secret-key")
    return KeyPair(zmq.curve_public(secret), secret)


def server_keys(folder: Path) -> KeyPair:
    if not os.path.lexists(folder / SERVER_SECRET) and not _is_closed(folder):
        raise HangwatchError(
            f"{folder} has no {SERVER_SECRET}; make the keys: hangwatch keygen {_quoted(folder)}"
        )
    return _read_pair(folder / SERVER_SECRET)


def client_keys(folder: Path) -> tuple[KeyPair, bytes]:
    """This machine's pair, and the public key of its server."""
    if not os.path.lexists(folder / CLIENT_SECRET) and not _is_closed(folder):
        raise HangwatchError(
            f"{folder} has no {CLIENT_SECRET}; run `hangwatch keygen DIR NAME` on the server"
            f" and copy its DIR/{CLIENTS}/NAME here"
        )
    return _read_pair(folder / CLIENT_SECRET), _read_key(folder / SERVER_PUBLIC, "public-key")


def _is_closed(folder: Path) -> bool:
    return os.path.isdir(folder) and not os.access(folder, os.X_OK)


class AllowList:
    """The clients in `allowed/`. Adding or deleting a file counts from the next connection."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute() / ALLOWED
        self._files: dict[bytes, Path] = {}
        self._scan()
        if not self._files:
            raise HangwatchError(
                f"{self._folder} allows no client; add one: hangwatch keygen {_quoted(folder)} NAME"
            )

    def name_of(self, public: bytes) -> str | None:
        """The client's name, or None if it is not allowed."""
        with contextlib.suppress(KeyError, HangwatchError):
            if _read_key(self._files[public], "public-key") == public:
                return self._files[public].stem
        self._scan()
        return self._files[public].stem if public in self._files else None

    def _scan(self) -> None:
        self._files = {}
        with contextlib.suppress(OSError):
            for path in self._folder.glob("*.key"):
                # One damaged file must not lock the other clients out.
                with contextlib.suppress(HangwatchError):
                    self._files[_read_key(path, "public-key")] = path


def _write(path: Path, public: bytes, secret: bytes | None = None) -> None:
    data = b'metadata\ncurve\n    public-key = "%s"\n' % public
    if secret is not None:
        data += b'    secret-key = "%s"\n' % secret
    write_atomically(path, data, mode=0o600)


def _make_private(folder: Path) -> None:
    with trust.reached(folder.parent, create=True) as parent, contextlib.suppress(FileExistsError):
        os.mkdir(folder.name or ".", 0o700, dir_fd=parent)
    with trust.reached(folder) as handle:
        if not stat.S_ISDIR(os.fstat(handle).st_mode):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(folder))


def _ensure_pair(path: Path) -> KeyPair:
    if not os.path.lexists(path):
        _write(path, *zmq.curve_keypair())
    return _read_pair(path)


def _add_client(folder: Path, name: str, home: Path, server: KeyPair) -> None:
    _make_private(home)
    client = _ensure_pair(home / CLIENT_SECRET)
    _write(home / SERVER_PUBLIC, server.public)
    _write(folder / ALLOWED / f"{name}.key", client.public)


def generate_keys(folder: Path, clients: Sequence[str] = ()) -> list[str]:
    """Make the keys that are missing, and replace none. Returns the clients that are new."""
    for name in clients:
        if not _CLIENT_NAME.fullmatch(name):
            raise HangwatchError(
                f"bad client name {name!r}: use up to 100 letters, digits and . _ - @"
            )
    try:
        _make_private(folder)
        _make_private(folder / ALLOWED)
        server = _ensure_pair(folder / SERVER_SECRET)
        # A folder that came from another server stays that server's client.
        if not any(os.path.lexists(folder / name) for name in (CLIENT_SECRET, SERVER_PUBLIC)):
            _add_client(folder, LOCAL_CLIENT, folder, server)
        added = []
        for name in clients:
            if not os.path.lexists(folder / ALLOWED / f"{name}.key"):
                _make_private(folder / CLIENTS)
                _make_private(folder / CLIENTS / name)
                # A client that was shut out does not get back in with the key that it had.
                (folder / CLIENTS / name / CLIENT_SECRET).unlink(missing_ok=True)
                _add_client(folder, name, folder / CLIENTS / name, server)
                added.append(name)
    except FileExistsError as error:
        raise HangwatchError(f"cannot write keys: {error.filename} is not a folder") from None
    except OSError as error:
        raise HangwatchError(f"cannot write keys to {folder}: {error.strerror}") from None
    return added
