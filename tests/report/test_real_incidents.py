"""Incidents that `hangwatch run` wrote for real hangs."""

import html
import io
from pathlib import Path

import pytest

from hangwatch.incident.reading import read_incident
from hangwatch.report.ci import announce
from hangwatch.report.html import render_html
from hangwatch.report.markdown import render_markdown
from hangwatch.report.text import render_text

DATA = Path(__file__).parent / "data"


def as_text(incident):
    render_text(incident, stream=(stream := io.StringIO()))
    return stream.getvalue()


def as_html(incident):
    return html.unescape(render_html([incident]))


@pytest.mark.parametrize("render", [as_text, render_markdown, as_html])
@pytest.mark.parametrize(
    ("name", "culprit", "waiter"),
    [
        ("store-wait-under-xdist", "threading.Event().wait()", 'store.get("unique_id")'),
        ("dead-rank", "undefined symbol: __kmpc", 'dist.init_process_group("gloo")'),
        ("ddp-uneven-batches", "dist.barrier()", "c10d::Reducer::finalize_backward"),
    ],
)
def test_the_culprit_comes_before_its_waiters(monkeypatch, render, name, culprit, waiter):
    monkeypatch.delenv("COLUMNS", raising=False)
    stacks = render(read_incident(DATA / f"{name}.json")).partition("Culprit")[2]
    assert stacks.index(culprit) < stacks.index(waiter)


def test_a_dead_ranks_annotation_is_where_its_peer_waits_and_not_in_the_launcher():
    incident = read_incident(DATA / "dead-rank.json")
    environ = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": "/srv/job"}
    assert "::error file=dead_rank_is_certain.py,line=16," in announce(incident, None, environ)
