"""What is masked in one string, and what is left."""

import base64
import json
import random
import string
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings, strategies

from hangwatch.masking.secrets import Secrets, join_arguments
from hangwatch.text import shorten

mask = Secrets().mask
_LETTERS = random.Random(1).choices(string.ascii_letters + string.digits + "+/", k=48 * 64)
KEY_LINES = ["".join(_LETTERS[at : at + 64]) for at in range(0, len(_LETTERS), 64)]
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])


def encode64(text):
    return base64.b64encode(text.encode()).decode()


def mask_command(arguments):
    return mask(join_arguments(arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--token", "s3cr3t and more"],
        ["train", "--hf-token=s3cr3t"],
        ["train", "--db_password", "s3cr3t"],
        ["env", "AWS_SECRET_ACCESS_KEY=s3cr3t"],
        ["sh", "-c", "WANDB_API_KEY='s3cr3t x' train --password s3cr3t"],
        ["curl", "-H", "Authorization: Bearer s3cr3t"],
        ["curl", "-u", "me:s3cr3t", "https://host/?access_token=s3cr3t&x=1"],
        ["pip", "install", "git+https://me:s3cr3t@host/repo"],
        ["env", "SECRET_KEY_BASE=s3cr3t", "API_TOKEN_PROD=s3cr3t"],
        ["sync", "--tokens=s3cr3t", "--pat", "s3cr3t", "-H", "Cookie: id=s3cr3t"],
        ["mysql", "-ps3cr3t"],
        ["sshpass", "-p", "s3cr3t", "ssh"],
        ["migrate", "me:s3cr3t@tcp(db)/x", "postgres://me:a/s3cr3t@db/x"],
        ["login", "ghp_s3cr3t0123456789abcdef"],
        ["serve", '{"api_key": "s3cr3t"}'],
    ],
)
def test_secrets_are_masked(arguments):
    masked = mask_command(arguments)
    assert "s3cr3t" not in masked
    assert "more" not in masked
    assert masked.startswith(arguments[0])


def test_ordinary_arguments_are_left_alone():
    words = "train.py --tokenizer gpt2 --max-tokens 5 --monkey 1 tcp://127.0.0.1:5 t.py::test_key"
    assert mask_command(words.split()) == words


@settings(derandomize=True, database=None)
@given(strategies.text("abc :/@=-", max_size=60))
def test_text_without_a_secrets_name_changes_only_in_a_url(text):
    assert mask(text) == text or "://" in text


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ('os.environ["HF_TOKEN"] = "s3cr3t"; b()', 'os.environ["HF_TOKEN"] = ***; b()'),
        ("API_KEY: str = 's3cr3t'", "API_KEY: str = ***"),
        ("token: str | None = f's3cr3t'", "token: str | None = ***"),
        ("c(password=b's3cr3t', user='me')", "c(password=***, user='me')"),
        ('password = SecretStr("s3 cr3t")', "password = ***)"),
        ('setenv("DB_PASSWORD", "s3cr3t")', 'setenv("DB_PASSWORD", ***)'),
        ("['--password', 's3cr3t']", "['--password', ***]"),
        ('assert password == "s3cr3t"', "assert password == ***"),
        (r"{\"apiKey\": \"s3cr3t\"}", r"{\"apiKey\": ***}"),
        ("client_secret: s3cr3t, PRIVATE-TOKEN:s3cr3t", "client_secret: ***, PRIVATE-TOKEN:***"),
        ("AccountKey=s3cr3t==;EndpointSuffix=net", "AccountKey=***;EndpointSuffix=net"),
        ("password   = s3;cr3t", "password   = ***"),
        ("Cookie: a=s3; b=cr3t\nHost: x", "Cookie: ***\nHost: x"),
        ('password = "s3 \\" cr3t…', "password = ***"),
        ("open https://me:s3cr…", "open https://me:***…"),
        ("\x1b[36mpassword\x1b[0m=\x1b[35ms3cr3t", "\x1b[36mpassword\x1b[0m=\x1b[35m***"),
        ("BEARER s3cr3t; MYSQL -u me -ps3cr3t db", "BEARER ***; MYSQL -u me -p*** db"),
        ("rails --secret-key-base s3cr3t", "rails --secret-key-base ***"),
        ("login ghp_s3cr…", "login ***…"),
    ],
)
def test_a_secret_is_known_by_its_name_or_shape(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'rank'",
        "tests/test_auth.py:22 in test_token",
        "test_keys.py::test_token::test_secret[1]",
        "wait timeout after 5000ms, keys: /default_pg/0//cuda//0",
        "max_new_tokens=20, TOKEN_FILE=/run/x",
        "if token == other: tokenizer = load()",
        "http://localhost:8080/users/me@example.org",
        "task-0123456789abcdefghij",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize("secrets", [Secrets(), Secrets({"DEPLOY_KEY": KEY})], ids=["file", "env"])
@pytest.mark.parametrize(
    "printed",
    [KEY, KEY[:2000], KEY[500:], json.dumps(KEY), KEY.replace("\n", "\r\n[rank0]: ")],
    ids=["whole", "start", "end", "json", "prefixed"],
)
def test_no_line_of_a_private_key_is_left(secrets, printed):
    masked = secrets.mask(f"before\n{printed}\nafter")
    assert not [line for line in KEY_LINES if line[20:32] in masked]
    assert masked.startswith("before\n") and masked.endswith("after")


@pytest.mark.parametrize(
    "spell",
    [str, repr, ascii, json.dumps, quote, quote_plus, str.encode, encode64],
)
def test_a_value_is_known_in_its_usual_encodings(spell):
    value = "p@ß wo\\r/d"
    assert Secrets({"DB_PASSWORD": value}).mask(str(spell(value))).strip("b'\"=") == "***"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_value_is_known_in_basic_authentication(user):
    password = KEY_LINES[0][:24]
    masked = Secrets({"DB_PASSWORD": password}).mask(encode64(f"{user}:{password}"))
    assert len(masked.replace("***", "")) <= 12


@pytest.mark.parametrize(
    "name", ["DEPLOY_PSW", "API_KEY2", "DB_PW", "SLACK_WEBHOOK_URL", "SENTRY_DSN", "SSHKEY"]
)
def test_the_usual_names_of_secret_variables(name):
    value = "/" + KEY_LINES[0].replace("+", "")[:39]
    assert Secrets({name: value}).mask(f"<{value[:30]}>") == "<***>"


@pytest.mark.parametrize("name", ["SONAR_PROJECT_KEY", "CACHE_KEY", "AUTH_HOST", "SECRET_NAME"])
def test_a_label_is_no_secret(name):
    assert Secrets({name: "ordinary1"}).mask("ordinary1") == "ordinary1"


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ("next_token = token_queue.get()", "next_token = token_queue.get()"),
        ('token = os.getenv("T", "s3cr3t")', "token = os.getenv(***, ***)"),
        ("API_KEY: str = b's3cr3t'", "API_KEY: str = ***"),
        ("wait()  # password = s3cr3t", "wait()  # password = ***"),
        ('get("https://host/?token=s3cr3t")', 'get("https://host/?token=***")'),
    ],
)
def test_a_source_line_keeps_its_code(line, masked):
    assert Secrets().mask_source(line) == masked


def test_tests_stay_apart_unless_their_parameters_are_secret():
    mask_test = Secrets({"TOKEN": "hunter2"}).mask_test
    for test in ("t.py::test[max_tokens=auto-fp16]", "t.py::test_token[key=a-1]", "t.py::test"):
        assert mask_test(test) == test
    assert mask_test("t.py::test[1-password=x]") == "t.py::test[1-password=***]"
    assert mask_test("t.py::test_hunter2") == "t.py::test_***"
    assert mask_test("t.py::test[hunter2-1]") == "t.py::test[***-1]"


@settings(derandomize=True, database=None, max_examples=300)
@given(strategies.text("ABCDEFG", min_size=6, max_size=60), strategies.integers(2, 80))
def test_a_cut_leaves_at_most_two_characters_of_a_value(value, limit):
    masked = Secrets({"TOKEN": value}).mask(shorten(f"got {value} back", limit))
    assert sum(map(str.isupper, masked)) <= 2


def test_values_are_learned_from_urls_and_arguments():
    secrets = Secrets({"DATABASE_URL": "postgres://me:first%21one@db/x", "EDITOR": "ordinary"})
    secrets.learn_arguments(["train", "--api-key", "second", "--no-auth", "train.py"])
    secrets.learn_arguments(["train", "--dataset-key", "ordinary"])
    assert secrets.mask("first!one second ordinary train.py") == "*** *** ordinary train.py"


def test_a_path_in_a_secrets_name_leaves_the_other_paths():
    secrets = Secrets({"GOOGLE_APPLICATION_CREDENTIALS": "/home/runner/work/key.json"})
    text = "/home/runner/work/test.py reads /home/runner/work/key.json"
    assert secrets.mask(text) == "/home/runner/work/test.py reads ***"


def test_very_many_large_values_are_still_found_whole():
    values = [random.Random(seed).randbytes(4001).hex() for seed in range(100)]
    secrets = Secrets({f"TOKEN_{number}": value for number, value in enumerate(values)})
    assert {secrets.mask(f"<{value}>") for value in values} == {"<***>"}
    assert not secrets.is_full


@pytest.mark.parametrize(
    "unit",
    [
        "mysql", "mysql ", "eyJ-", "://a:", "token", "--key ", "key='", 'key="\\', "pass_", "a:",
        "…", "-----BEGIN PRIVATE KEY-----", "://", "key: ", "key=;", "sk-", " -u ", "a",
    ],
)  # fmt: skip
def test_the_work_is_linear(unit):
    # Quadratic work on this much would pass the suite's timeout.
    text = unit * (400_000 // len(unit))
    secrets = Secrets({"TOKEN": "a" * 1000})
    assert secrets.mask(join_arguments(["x", text, "\npassword=s3cr3t"])).count("s3cr3t") == 0
