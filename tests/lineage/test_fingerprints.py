"""Fingerprints are stored with runs, so the keys that they are made from must not change unnoticed."""

import hashlib
import json

import pyarrow as pa
import pytest

from goldline.lineage import fingerprints
from tests.corpus import prose
from tests.traces import reply, user


def fingerprint(kind, **row):
    return set(fingerprints.of_train_rows(pa.Table.from_pylist([row]), kind).values.tolist())


@pytest.mark.parametrize(
    ("kind", "row", "keys"),
    [
        ("text", {"text": "Top-up,  Now!"}, ["EXACT top-up, now!", "WORDING top up now"]),
        ("decisions", {"state": '{"N": 1.0}'}, ['EXACT [["n", "1.0"]]', 'STATE {"members": [["n", "1"]]}']),
        (
            "sql",
            {"question": "Who?", "database": "d", "gold_sql": "SELECT T1.a::int FROM t AS T1"},
            ["EXACT who?", "WORDING who", 'GOLD ["d", "select cast ( a as integer ) from t"]'],
        ),
        (
            "traces",
            {"turns": json.dumps([user("Hi!"), reply("Yes")])},
            ['EXACT [["user", "hi!"], ["assistant", "yes"]]', "USER_TURNS " + hashlib.sha256(b'"hi"').hexdigest()],
        ),
    ],
)
def test_the_keys_are_those_of_this_version_of_the_rules(kind, row, keys):
    assert fingerprints.RULES_VERSION == 2, "A new version of the rules needs new keys here, and the reverse."
    assert fingerprint(kind, **row) == {int.from_bytes(hashlib.sha256(k.encode()).digest()[:8], "little") for k in keys}


def test_a_long_document_matches_apart_from_its_punctuation():
    text = prose(1)
    assert fingerprint("text", text=text) & fingerprint("text", text=f"«{text.title().replace(' ', ', ')}».")
    assert not fingerprint("text", text=f"{text} a < b") & fingerprint("text", text=f"{text} a > b")
