"""BLAKE2 without `hashlib`, whose import loads OpenSSL: 3.5 MiB that a watcher has no use for."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hashlib import blake2b
else:
    try:
        from _blake2 import blake2b  # The very class that `hashlib` gives.
    except ImportError:
        from hashlib import blake2b

__all__ = ["blake2b"]
