"""Which part of a JSON document holds its records."""

import json

import pytest

from goldline import InputError
from tests.sources.reading import read_file

TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    ("document", "unread"),
    [
        ({"version": 1, "labels": ["a"], "data": [{"text": "a"}]}, None),
        ({"items": [{"text": "a"}]}, None),
        ({"data": [{"text": "a"}], "test": [{"text": "b"}]}, '"test"'),
        ({"data": [{"text": "a"}], "more": {"test": [{"text": "b"}]}}, '"more"'),
        ({"text": "The real document", "spans": [{"text": "a"}]}, '"text"'),
    ],
)
def test_a_key_that_may_hold_data_is_not_left_unread_without_a_warning(tmp_path, document, unread):
    reading = read_file(tmp_path / "a.json", json.dumps(document))
    assert reading.records == [{"text": "a"}]
    assert [f"nothing under {unread}" in warning for warning in reading.warnings] == ([True] if unread else [])


def test_one_of_several_lists_must_be_chosen(tmp_path):
    path = tmp_path / "a.json"
    with pytest.raises(InputError, match=r'"train", "test".*records_key'):
        read_file(path, json.dumps({"train": [{"text": "a"}], "test": [{"text": "b"}]}))
    assert read_file(path, records_key="test") == ([{"text": "b"}], [])
    with pytest.raises(InputError, match='no list under the key "tset"'):
        read_file(path, records_key="tset")


def test_a_records_key_also_applies_to_a_document_that_is_named_like_json_lines(tmp_path):
    document = json.dumps({"train": [{"text": "a"}], "test": [{"text": "b"}]})
    assert read_file(tmp_path / "a.jsonl", document, records_key="test") == ([{"text": "b"}], [])


def test_a_file_with_one_conversation_is_one_record_and_not_one_for_each_turn(tmp_path):
    path = tmp_path / "a.json"
    (record,) = read_file(path, json.dumps({"messages": TURNS, "tools": [{"name": "search"}]})).records
    assert json.loads(record["messages"]) == TURNS
    assert len(read_file(path, json.dumps({"conversations": [{"messages": TURNS}] * 3})).records) == 3
    assert len(read_file(path, json.dumps({"emails": [{"from": "Ann", "content": "Hi"}] * 3})).records) == 3
