import io
import json
import random

import pytest

from goldline import InputError
from goldline.sources.cells import as_text, decode_dictionary, is_nested
from goldline.sources.readers import json as json_reader
from goldline.sources.readers import json_blocks, records

VALUES = ['"a"', '"2024-01-01"', '"007"', '"\\u00e9\\ud83d\\ude00\\u0000"', "7", "-0", "true", "null"]
ODD_VALUES = [
    "1.50",
    "1e3",
    "NaN",
    "9" * 20,
    "[1]",
    '{"x": 1}',
    '"\\ud800"',
    '"\\udc00"',
    '"\udcff"',
    '"\t"',
    "07",
    '"a',
]
ODD_LINES = [
    "",
    "{}",
    "[1]",
    '{"a": "x", "a": "y"}',
    '{"a": null, "a": "y"}',
    '{" a": "x"}',
    '{"a": "x"} {"a": "y"}',
    '{"a": "x",}',
    '{"c": 1}',
]


def read(block):
    """Each record's problem, and its cells as the stages see them."""
    found = []
    for batch in records.line_batches(io.BytesIO(block)):
        views = {
            n: [f(batch.table[n]).to_pylist() for f in (as_text, is_nested, decode_dictionary)]
            for n in batch.table.column_names
        }
        for row, problem in enumerate(batch.problems.to_pylist()):
            found.append(
                (problem, {n: [v[row] for v in view] for n, view in views.items() if view[0][row] is not None})
            )
    return found


def test_arrow_reads_a_block_as_python_does_or_leaves_it_alone(monkeypatch):
    draw, blocks = random.Random(5), []
    for _ in range(600):
        usual = {key: draw.choice(VALUES) for key in "ab"}
        rows = [
            {k: v if draw.random() < 0.95 else draw.choice(VALUES + ODD_VALUES) for k, v in usual.items()}
            for _ in range(7)
        ]
        lines = ["{" + ", ".join(f'"{k}": {v}' for k, v in row.items()) + "}" for row in rows]
        lines = [line if draw.random() < 0.96 else draw.choice(ODD_LINES) for line in lines]
        blocks.append(
            (draw.choice(["\n", "\r\n"]).join(lines) + draw.choice(["", "\n"])).encode(errors="surrogateescape")
        )
    assert 150 < sum(json_blocks.parse_flat(block) is not None for block in blocks) < 450
    quickly = list(map(read, blocks))
    monkeypatch.setattr(json_blocks, "parse_flat", lambda block: None)
    assert quickly == list(map(read, blocks))


@pytest.mark.parametrize("window", [5, 16, 100])
def test_a_large_array_is_read_through_a_window(monkeypatch, window):
    monkeypatch.setattr(json_reader, "_WINDOW", window)
    values = [{"text": "é\n" * n, "n": [n * 1000.5, True]} for n in range(30)] + [12345678]
    text = json.dumps(values, indent=1)
    assert [entry.value for entry in json_reader.read_array(io.StringIO(text), "f")] == values
    broken = text.replace("2001.0", "oops")
    for damaged, message in (
        (text[:-40], "cut short"),
        (broken, f"line {broken[: broken.index('oops')].count(chr(10)) + 1}: expecting value. Mend"),
        (text + " " * 300 + "[]", "more text follows"),
    ):
        with pytest.raises(InputError, match=message):
            list(json_reader.read_array(io.StringIO(damaged), "f"))
