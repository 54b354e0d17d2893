"""Files read the same however they were saved, also where a statistical guess goes wrong."""

import codecs
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hangwatch.decoding import decode_config, decode_leniently

LOG = "\x1b[31mFAILED\x1b[0m tests/test_café.py::test_✓ - RuntimeError: 超时\n" * 40


def read_log(data, size=2048):
    return "".join(decode_leniently(data[at : at + size] for at in range(0, len(data), size)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "word", ["é", "café", "größe", "€5", "“x”", "½±", "°C", "Ã", "coding: cp1252 é"]
)
def test_a_short_configuration_keeps_its_accents(word, encoding):
    text = f'keep = ["{word}"]\n'
    assert decode_config(text.encode(encoding)) == text


@settings(derandomize=True, deadline=None, database=None)
@given(st.text().map("#".__add__))
@example("# é\r# c\r")
def test_any_unicode_configuration_reads_back(text):
    big_endian = codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    for data in (text.encode(), text.encode("utf-8-sig"), text.encode("utf-16"), big_endian):
        assert decode_config(data) == text


def test_a_byte_that_cp1252_lacks_spoils_no_accent():
    assert decode_config(b"# \x81\nkeep = '\xe9'") == "# \x81\nkeep = 'é'"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_log_in_pieces_that_is_cut_in_its_last_character(encoding):
    assert read_log(f"{LOG}é".encode(encoding)[:-1], size=1025) == LOG


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\0" * 4096 + LOG.encode(), id="the hole that log rotation leaves"),
        pytest.param(LOG.replace(" ", "\0 ").encode(), id="NULs among colours"),
        pytest.param(b"\xff\xfe" + LOG.encode(), id="stray bytes like a byte order mark"),
        pytest.param(LOG.encode().replace(b"\n", b"\xe9\n"), id="invalid bytes"),
        pytest.param(f"\ud800{LOG}".encode("utf-16", "surrogatepass"), id="a lone surrogate"),
    ],
)
def test_damage_to_a_log_loses_nothing_else(data):
    assert read_log(data) == LOG


@pytest.mark.parametrize(
    ("text", "is_imported"),
    [("# é\n[project]", False), ("[tool.hangwatch]", True)],
)
def test_the_library_is_imported_only_for_a_file_with_our_table(tmp_path, text, is_imported):
    (tmp_path / "pyproject.toml").write_bytes(text.encode())
    command = [sys.executable, "-X", "importtime", "-m", "hangwatch", "run", "--", "true"]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stderr
    assert (b"charset_normalizer" in imports) == is_imported
