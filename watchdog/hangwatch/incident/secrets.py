"""Masks what looks like a secret, since incidents end up in CI artifacts."""

import re
from collections.abc import Callable, Iterable, Sequence

MASK = "***"
_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth(?:orization)?|cookie"
    r"|(?:api|access|private|secret|license|wandb)[-_]?key|(?<![a-z])key|signature|(?<![a-z])sig"
    r"|(?<![a-z])pat)"
)
# A plural is a secret too, unless it is a count as in --max-tokens 5.
_NAME = (
    rf"{_WORD}(?:s(?![= ]+\d+\b)|(?:_[a-z0-9]{{1,20}}){{1,3}}(?==)|[-_](?:id|key|value|string))?"
)
_SECRET_VARIABLE = re.compile(rf"{_WORD}s?(?:_(?!DIR|FILE|PATH|SOCK|URL)\w+)?$", re.IGNORECASE)
_SHORTEST_VALUE = 6
_SECRET_FLAG = re.compile(rf"--?[\w.-]*{_NAME}", re.IGNORECASE)
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"'&;,)]+)"""
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"((?:authorization['\"]?: ?['\"]?(?:basic |token )?|bearer ))(?!bearer )[\w.~+/=-]{4,}",
        r"(://[^/\s:@]{0,200}:)(?!\d+/)\S{1,400}(?=@)",
        r"((?<!\S)\w{1,64}:)[^\s@]{1,400}(?=@tcp\()",
        r"((?:mysql\w*|mariadb)\b[^\n]{0,400}? -p|sshpass -p ?)\S+",
        r"(://)[\w-]{20,400}(?=@)",
        rf"({_NAME}['\"]?(?: ?= ?(?!=)|: ?(?=['\"]))){_VALUE}",
        rf"((?:[-_]key|token|password|cookie): ){_VALUE}",
        rf"((?<!\S)--?[\w.-]{{0,40}}{_NAME} +)(?!-){_VALUE}",
        r"((?<!\S)(?:-u|--user)[ =][^\s:]{1,200}:)\S+",
        r"(\b)(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|glpat-[\w-]{16,}|hf_[a-z0-9]{16,}"
        r"|sk-[\w-]{16,}|xox[abprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
    )
]


def mask_text(text: str) -> str:
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def mask_arguments(arguments: Sequence[str]) -> str:
    """A command line. A secret that is one argument is masked whole, spaces and all."""
    masked: list[str] = []
    for previous, argument in zip(("", *arguments), arguments, strict=False):
        name, has_value, _ = argument.partition("=")
        is_count = argument.isdecimal() and previous.endswith("s")
        if _SECRET_FLAG.fullmatch(previous) and not argument.startswith("--") and not is_count:
            masked.append(MASK)
        elif has_value and _SECRET_FLAG.fullmatch(f"-{name}"):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(argument)
    return mask_text(" ".join(masked))


class SecretNames:
    """The names of variables whose values are secret."""

    def __contains__(self, name: object) -> bool:
        is_folder = name in ("PWD", "OLDPWD")
        return isinstance(name, str) and not is_folder and bool(_SECRET_VARIABLE.search(name[-80:]))


def value_masker(values: Iterable[str]) -> Callable[[str], str]:
    """Short values are left, since they would match ordinary text."""
    longest_first = sorted((v for v in values if len(v) >= _SHORTEST_VALUE), key=len, reverse=True)

    def mask(text: str) -> str:
        for value in longest_first:
            text = text.replace(value, MASK)
        return text

    return mask
