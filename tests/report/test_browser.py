"""The page as a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from hangwatch.report.html import render_html
from tests.report.samples import hostile, stall

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
# The page allows no script, so this one measures it from outside, in frames.
MEASURE = """
onload = () => {
  const facts = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    const style = frame.contentWindow.getComputedStyle(page.body);
    const brightness = colour => colour.match(/\\d+/g).slice(0, 3).reduce((a, b) => a + +b, 0) / 3;
    facts[frame.name] = {
      title: page.title,
      background: brightness(style.backgroundColor),
      text: brightness(style.color),
      overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
      requests: frame.contentWindow.performance.getEntriesByType("resource").length,
      foreign: all("script, img").length,
      nodes: all(".node .name").map(name => name.textContent),
      spills: all(".node text").some(text => text.getBBox().width + 12 >
        text.parentNode.querySelector("rect").width.baseVal.value),
      arrows: all(".arrow").length,
      branches: all(".branch > h3").map(name => name.textContent),
      bars: all(".quiet").map(bar => bar.getBoundingClientRect().width),
    };
  }
  document.body.textContent = JSON.stringify(facts);
};
"""


@pytest.fixture(scope="module", params=["dark", "light"])
def scheme(request):
    return request.param


@pytest.fixture(scope="module")
def pages(scheme, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    frames = ""
    for name, incident, width in [
        ("two", stall(2), 1100),
        ("many", stall(64, 6), 1100),
        ("phone", stall(64, 6), 380),
        ("hostile", hostile(), 1100),
    ]:
        (folder / f"{name}.html").write_text(render_html([incident]))
        frames += f'<iframe name="{name}" src="{name}.html" width="{width}"></iframe>'
    (folder / "index.html").write_text(f"<script>{MEASURE}</script>{frames}")
    dump = subprocess.run(
        [
            CHROMIUM,
            *FLAGS,
            f"--user-data-dir={folder}/profile",
            f"--blink-settings=preferredColorScheme={int(scheme == 'light')}",
            "--dump-dom",
            (folder / "index.html").as_uri(),
        ],
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dump.stdout)[1]))


def test_the_colours_follow_the_readers_scheme(pages, scheme):
    page = pages["two"]
    dark, light = ("background", "text") if scheme == "dark" else ("text", "background")
    assert page[dark] < 60
    assert page[light] > 200


def test_every_page_fits_its_window_and_needs_nothing_else(pages):
    for name, page in pages.items():
        assert (page["overflows"], page["requests"], page["foreign"]) == (False, 0, 0), name
    assert pages["hostile"]["title"].startswith("hangwatch: MARK</style></title><script>")


@pytest.mark.parametrize(
    ("name", "ranks", "odd", "others"),
    [("two", 2, 1, "rank 0 (pid 1000)"), ("many", 64, 6, "ranks 0-5, 7-63")],
)
def test_the_three_pictures(pages, name, ranks, odd, others):
    page, culprit = pages[name], f"rank {odd} (pid {1000 + odd})"
    assert (page["nodes"], page["arrows"], page["spills"]) == ([culprit, others], 1, False)
    assert page["branches"][1:] == [culprit, others]
    assert len(page["bars"]) == ranks
    assert page["bars"].index(max(page["bars"])) == odd
