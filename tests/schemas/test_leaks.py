"""A malformed conversation has the keys of the user turns that can be read."""

import json

import pytest

from goldline.schemas.leaks import list_conversation_keys
from tests.traces import reply, user

PROMPT = "Name a car"
IMAGE = {"type": "image_url", "image_url": {"url": "car.png"}}
MALFORMED = {
    "unknown role": [user(PROMPT), {"role": "robot", "content": "A Fiat."}],
    "unknown role first": [{"role": "sytem", "content": "Be brief."}, user(PROMPT)],
    "null turn": [user(PROMPT), reply("A Fiat."), None],
    "image": [user([IMAGE, {"type": "text", "text": PROMPT}])],
    "image alone": [user(PROMPT), reply("A Fiat."), user([IMAGE])],
    "other part type": [user([{"type": "input_text", "text": PROMPT}])],
    "call by the user": [user(PROMPT) | {"tool_calls": "look"}],
}


@pytest.mark.parametrize("turns", MALFORMED.values(), ids=list(MALFORMED))
def test_a_malformed_conversation_guards_its_prompt(turns):
    (key,) = list_conversation_keys(json.dumps([user(PROMPT), reply("A Ford.")]))
    assert list_conversation_keys(json.dumps(turns)) == [key]


@pytest.mark.parametrize("turns", [[None], [user([IMAGE])], [{"role": "usr", "content": PROMPT}], PROMPT])
def test_a_conversation_with_no_readable_user_turn_has_no_key(turns):
    assert list_conversation_keys(json.dumps(turns)) == []
