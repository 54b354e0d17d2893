import codecs

import pytest

from hangwatch.act.keep import is_kept
from hangwatch.config.settings import Settings, load_settings
from hangwatch.durations import format_duration, parse_duration
from hangwatch.errors import HangwatchError

TABLE = '# café\n[tool.hangwatch]\nstall-timeout = "5m"\non_stall = "kill"\nkeep = ["redis"]\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path / "tests")
    return tmp_path / "pyproject.toml"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1.5", 1.5), ("90s", 90), ("5m", 300), (" 1H ", 3600), (7, 7)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1e9", "5x", "1,5", "m", True, "9" * 400])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_durations_read_well():
    shown = map(format_duration, (0.25, 45, 120, 130, 3600, 3900))
    assert list(shown) == ["0.25s", "45s", "2m", "2m10s", "1h", "1h5m"]


def test_flags_beat_variables_which_beat_the_file(project, monkeypatch):
    project.write_text(TABLE + "test-timeout = 1\nheartbeat-timeout = 1\n")
    monkeypatch.setenv("HANGWATCH_TEST_TIMEOUT", "2")
    monkeypatch.setenv("HANGWATCH_HEARTBEAT_TIMEOUT", "2")
    monkeypatch.setenv("HANGWATCH_KEEP", "1")
    loaded = load_settings({"heartbeat_timeout": "off", "keep": ()}, Settings())
    assert (loaded.stall_timeout, loaded.test_timeout, loaded.heartbeat_timeout) == (300, 2, None)
    assert loaded.keep == ("redis",)


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TABLE.encode(),
        TABLE.replace("\n", "\r\n").encode(),
        TABLE.encode("utf-16"),
        TABLE.encode("cp1252"),
    ],
)
def test_a_file_as_editors_save_it(project, data):
    project.write_bytes(data)
    assert load_settings({}, Settings()) == Settings(
        stall_timeout=300, on_stall="kill", keep=("redis",)
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stal-timeout = 5", "unknown key 'stal-timeout'; did you mean stall-timeout"),
        ("test-timeout = -3", "test-timeout: -3 is a negative duration"),
        ("stall_timeout = 1", "set twice"),
        ("incident-dir = 5", "expected text"),
        ("oops", "not valid TOML"),
        pytest.param("#" * (1 << 20), "larger than", id="huge"),
    ],
)
def test_a_bad_file_names_the_cause(project, line, message):
    project.write_text(TABLE + line)
    with pytest.raises(HangwatchError, match=message):
        load_settings({}, Settings())


def test_a_broken_file_that_is_not_about_us_is_ignored(project):
    project.write_text("[oops")
    assert load_settings({}, Settings()) == Settings()


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("/usr/bin/sccache", True),
        ("bazel(project) -Xmx2g", True),
        ("/jdk/bin/java -cp x org.gradle.launcher.daemon.bootstrap.GradleDaemon 8.5", True),
        ("pytest tests/test_sccache.py", False),
        ("python db-server.py", True),
        ("python (draft).py", True),
    ],
)
def test_keep_list(command, kept):
    assert is_kept(command, {}, ["*db-serv*", "(draft"]) == kept


@pytest.mark.parametrize("pattern", ["a{99999999999}", "(" * 5000, "[z-a]", "(?u)(?a)x", "\\"])
def test_a_pattern_that_is_no_expression_is_plain_text(pattern):
    assert is_kept(f"serve {pattern}", {}, [pattern])
    assert not is_kept("serve aaa", {}, [pattern])


@pytest.mark.parametrize("pattern", [".*redis", ".*?redis", "*redis*"])
def test_a_pattern_that_starts_with_anything_reads_a_long_command_once(pattern):
    # Quadratic work would take hours.
    assert not is_kept("x" * 5_000_000, {}, [pattern])
    assert is_kept("x" * 5_000_000 + " redis", {}, [pattern])
