"""A job's text stays text, whatever it contains."""

import io
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hangwatch.report.brief import render_brief, render_outcome
from hangwatch.report.ci import announce
from hangwatch.report.html import render_html
from hangwatch.report.markdown import render_markdown
from hangwatch.report.recurring import Entry, by_cost, render_list_markdown, render_list_text
from hangwatch.report.text import render_text
from tests.report.samples import HOSTILE, hostile

COMMAND = re.compile(r"^\s*(?:::|---|\+\+\+|~~~|\^\^\^)|##\w*\[|section_(?:start|end):\d")
PIECES = [
    "::error::",
    "##[",
    "##vso[",
    "--- ",
    "```",
    "<b>",
    "[a](b)",
    "www.",
    *"#[`|\\*_@ \n\ra1.",
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=30).map("".join)
QUICK = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def commands(output):
    return [line for line in output.split("\n") if COMMAND.search(line)]


def hangs(incident, text):
    return by_cost([Entry.of(incident, Path(text))])


@QUICK
@given(TEXTS, st.integers(20, 60))
@example(HOSTILE, 30)
def test_in_a_terminal_wherever_the_lines_are_wrapped(text, width):
    incident, stream = hostile(text), io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", str(width))
        patch.setenv("NO_COLOR", "1")
        render_text(incident, stream=stream)
        render_text(incident, everything=True, stream=stream)
        render_list_text(hangs(incident, text), everything=False, stream=stream)
    output = stream.getvalue() + render_brief(incident, Path(text)) + render_outcome(incident)
    assert commands(output + render_markdown(incident) + render_html([incident])) == []
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize("variable", ["GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "TF_BUILD"])
def test_in_ci_the_only_commands_are_ours(variable):
    def count(text):
        output = announce(hostile(text), None, {variable: "true"})
        return (
            len(commands(output)),
            output.count("##vso["),
            output.count("\r"),
            output.count("\x1b"),
        )

    assert count(HOSTILE) == count("harmless")


@QUICK
@given(TEXTS)
@example(HOSTILE)
def test_in_markdown(text):
    def markup(incident):
        page = render_list_markdown(hangs(incident, text)) + "\n" + render_markdown(incident)
        tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(page)
        inner = [child for token in tokens for child in token.children or ()]
        prose = "".join(token.content for token in inner if token.type == "text")
        assert not re.search(r"[@#<|]|www\.\S|://", prose)
        return [token.type for token in tokens + inner if token.type not in ("text", "code_inline")]

    assert markup(hostile(f"{text}a")) == markup(hostile("harmless"))


def test_in_html():
    def markup(text):
        found = []
        parser = HTMLParser()
        parser.handle_starttag = lambda tag, attributes: found.append((tag, *dict(attributes)))
        incident = hostile(text)
        parser.feed(render_html([incident], hangs(incident, text)))
        return set(found)

    assert markup(HOSTILE) == markup("harmless")
