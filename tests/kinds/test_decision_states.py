"""A column of states is converted as each of its states would be by itself."""
# ruff: noqa: RUF001

import json
import random

import pyarrow as pa
import pytest

from goldline.kinds.decisions.folding import fold_column, fold_column_keeping_numbers, fold_column_loosely
from goldline.kinds.decisions.states import States
from goldline.schemas.decisions import state_text
from goldline.schemas.folding import LOOSE_CHARACTERS, fold, fold_keeping_numbers, fold_loosely
from goldline.schemas.leaks import fold_state, list_state_keys
from tests.schemas.test_folding import DIFFERENT, SAME

FRAGMENTS = [
    *["a", "i", "I", "n", "aa", "to", "Hi", "word", "in 2020", "1", "25", "1.0", ".00", "e5", "true", "NaN"],
    *" " * 8,
    *"'.,:;!?-" * 2,
    *'"\\/()[]{}=_+#\n\t\x00\x1f\x7f',
    *"éİßΣ²½北京ก٣€´…\u0301\u0307\u200b\xa0\u2028😀",
]
KEYS = ["a", "A", "a b", "a!", "b", "é", "z", 'say "hi"', "\\", "", " a", "😀", "\uffee"]
ODD_STATES = [
    *[
        None,
        "",
        " ",
        "{}",
        "[]",
        "1.50",
        " -1e3\n",
        '"1.0"',
        ' "a\\u0062" ',
        "1.0.",
        "null",
        "-Infinity",
        '"a" and "b"',
    ],
    *['{"a":"x","a":"y"}', '{"a":"x"} ', '{"a" : "x"}', '{"a":"x",}', '{"a":"x"}\n', '{"a":"\n"}', '{"a":"\\x"}'],
    *['{"a":"\\/"}', '{"a":"\\\\"}', '{"a":"\\\\\\"","b":"\\\\u0041"}', '{"a":"-3.00","b":"٣.0"}', '{"a":1,"b":null}'],
]


def make_text(generator: random.Random) -> str:
    fragments = FRAGMENTS if generator.random() < 0.8 else [*FRAGMENTS, *LOOSE_CHARACTERS]
    return "".join(generator.choices(fragments, k=generator.randrange(10)))


def make_state(generator: random.Random) -> str:
    if generator.random() < 0.3:
        return make_text(generator)
    state: dict[str, object] = {key: make_text(generator) for key in generator.sample(KEYS, generator.randint(1, 4))}
    if generator.random() < 0.1:
        state["other"] = generator.choice([1, None, ["x"], {"y": "z"}])
    separators = generator.choice([(",", ":"), (", ", ": ")])
    return json.dumps(state, ensure_ascii=generator.random() < 0.1, separators=separators)


@pytest.mark.parametrize(
    ("fold_texts", "fold_text"),
    [(fold_column, fold), (fold_column_keeping_numbers, fold_keeping_numbers), (fold_column_loosely, fold_loosely)],
)
def test_a_column_is_folded_as_each_of_its_texts_is(fold_texts, fold_text):
    generator = random.Random(0)
    texts = [text for group in SAME + DIFFERENT for text in group] + [make_text(generator) for _ in range(30_000)]
    assert fold_texts(pa.array(texts)).to_pylist() == list(map(fold_text, texts))


def check_states(column: pa.Array | pa.ChunkedArray) -> None:
    states, values = States(column), column.to_pylist()
    assert states.as_texts().to_pylist() == [state and state_text(state) for state in values]
    assert states.fold().to_pylist() == [state and fold_state(state, fold) for state in values]
    assert states.fold_keeping_numbers().to_pylist() == [state and fold_state(state) for state in values]
    assert states.list_leak_keys() == list(map(list_state_keys, values))


def test_a_column_of_mixed_states_is_converted_as_each_of_them_is():
    generator = random.Random(0)
    column = pa.array([make_state(generator) for _ in range(10_000)] + ODD_STATES)
    check_states(column)
    check_states(column[9000:])
    check_states(pa.chunked_array([column[:10], column[20:30]]))
    check_states(column[:0])


@pytest.mark.parametrize("state", [*ODD_STATES, "a", "?", '{"a":""}'])
def test_a_column_of_one_state_is_converted_as_that_state_is(state):
    check_states(pa.array([state], pa.string()))
