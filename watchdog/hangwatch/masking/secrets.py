"""A job's secrets, and its text without them."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from hangwatch.masking.names import Span, is_secret_name, named_secrets, secret_arguments
from hangwatch.masking.shapes import URL_PASSWORD, shaped_secrets
from hangwatch.masking.values import SHORTEST_VALUE, ValueIndex

MASK = "***"
MAX_CHARACTERS = 1 << 20
MAX_VALUES = 8192
_FILE_NAME = re.compile(r"\.py\b|\A[a-z_.-]*/[a-z_./-]*\Z")


def join_arguments(arguments: Sequence[str]) -> str:
    """A command line. Once it is joined, nothing tells where a secret with spaces in it ends."""
    words = list(arguments)
    for position, secret in secret_arguments(arguments):
        words[position] = words[position].removesuffix(secret) + MASK
    return " ".join(words)


def _without(text: str, spans: Iterable[Span]) -> str:
    kept, position = [], -1
    for start, end in sorted(spans):
        if start > position:
            kept += [text[max(position, 0) : start], MASK]
        position = max(position, end)
    return "".join(kept) + text[max(position, 0) :]


class Secrets:
    """Learns values from a job's variables and arguments. `is_full` once it has had to drop one."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self.is_full = False
        self._values: set[str] = set()
        self._characters = 0
        self._index: ValueIndex | None = None
        for name, value in (variables or {}).items():
            self.learn_variable(name, value)

    def learn_variable(self, name: str, value: str) -> None:
        if is_secret_name(name):
            self._learn(value)
        if "@" in value:
            for found in URL_PASSWORD.finditer(value):
                self._learn(unquote(found[1]))

    def learn_arguments(self, arguments: Sequence[str]) -> None:
        """The program may print what it was given."""
        for position, secret in secret_arguments(arguments):
            # After a switch, as in `--no-auth train.py`, it is only the next argument.
            if secret != arguments[position] or not _FILE_NAME.search(secret):
                self._learn(secret)

    def _learn(self, value: str) -> None:
        if len(value) < SHORTEST_VALUE or value in self._values:
            return
        if len(self._values) >= MAX_VALUES or self._characters + len(value) > MAX_CHARACTERS:
            self.is_full = True
        else:
            self._values.add(value)
            self._characters += len(value)
            self._index = None

    def mask(self, text: str) -> str:
        """Every search is of the original text, so that no mask can hide a secret from another."""
        index = self._index = self._index or ValueIndex(self._values.copy())
        return _without(
            text, itertools.chain(index.find(text), named_secrets(text), shaped_secrets(text))
        )
