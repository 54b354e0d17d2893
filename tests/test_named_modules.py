"""Modules and folders that the source names in strings, which a move would break silently."""

import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import hangwatch
from hangwatch import isolation
from hangwatch.cli.main import COMMANDS
from hangwatch.linux import tools
from tests.support import HANGWATCH, ROOT

PACKAGE = Path(hangwatch.__file__).parent


def test_every_dotted_name_in_a_string_exists():
    pattern = re.compile(r'(?:"|^from )(hangwatch(?:_agent)?(?:\.\w+)+)(?:"| import )', re.M)
    sources = [*PACKAGE.rglob("*.py"), *(ROOT / "agent").rglob("*.py")]
    names = {name for path in sources for name in pattern.findall(path.read_text())}
    names = {name for name in names if not name.endswith((".toml", ".sock", ".service"))}
    assert {"hangwatch.linux.tracer", "hangwatch.report", "hangwatch_agent.hub"} <= names
    assert [name for name in names if importlib.util.find_spec(name) is None] == []


@pytest.mark.parametrize("name", isolation._MODULES)
def test_every_isolated_module_can_be_run(sandbox, name):
    assert "Usage:" in sandbox.run(sys.executable, "-m", name, "--help").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_loads(sandbox, name):
    assert sandbox.run(HANGWATCH, name, "--help").stdout.startswith(f"Usage: hangwatch {name} ")


@pytest.mark.parametrize("site", ["lib/python3.11/site-packages", "."], ids=["prefix", "target"])
def test_py_spy_is_found_beside_an_install(sandbox, site):
    home = sandbox.folder / "install" / site
    shutil.copytree(PACKAGE, home / "hangwatch", ignore=shutil.ignore_patterns("__pycache__"))
    (own := sandbox.folder / "install/bin").mkdir()
    os.symlink(tools.py_spy_path(), own / "py-spy")
    asks = f"from {tools.__name__} import py_spy_path; print(py_spy_path())"
    result = sandbox.run(sys.executable, "-c", asks, env={"PYTHONPATH": str(home)})
    assert result.stdout == f"{own / 'py-spy'}\n"
