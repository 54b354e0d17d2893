"""The released data, and the two checks against it.

incidents/, ledger.jsonl   a test's deadlock with its ledger, an orphan, and a hang on two nodes
hub/                       that hang's messages, as [seconds, node, bytes], and the rules' names
stream/, control/          a running agent's stream, and its questions and answers
agent-state.json           that agent's state
channel/                   a job's channel, before and after the watcher has written to it
shapes/                    each message's and file's schema, its defaults, and a full example
config/                    every key and variable, and the values that the release read from them

The other files list the commands, entry points, imports, exit codes and metrics.
"""

import json
from pathlib import Path

import jsonschema
import msgspec

DATA = Path(__file__).parent / "data" / "0.1.0"


def load(name):
    return json.loads((DATA / name).read_bytes())


def losses(new, old, place=""):
    """What `old` has that `new` lacks or has otherwise. `new` may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from losses(new[key], value, f"{place}/{key}")
            else:
                yield f"{place}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(new, old, strict=True)):
            yield from losses(*pair, f"{place}/{position}")
    elif new != old:
        yield f"{place} was {old!r}, and is {new!r}"


def assert_keeps(new, old):
    assert list(losses(new, old)) == []


def assert_readable(shape, document):
    """That the release's reader of this shape takes it. That reader skips unknown fields."""
    schema = load(f"shapes/{shape}.schema.json")
    jsonschema.Draft202012Validator(schema).validate(json.loads(json.dumps(document)))


def assert_hub_message_is_readable(data):
    document = msgspec.msgpack.decode(data)
    assert_readable(document["type"].removesuffix(".1"), document)
    return document
