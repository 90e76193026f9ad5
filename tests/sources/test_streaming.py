"""The streaming readers for JSON must give the same records as simple parsing does."""

import io
import json
import random

import pytest

from goldline import InputError
from goldline.sources.cells import as_sql_column, as_text, is_nested
from goldline.sources.readers import json as json_reader
from goldline.sources.readers import json_blocks, records

COMMON_VALUES = ['"a"', '"2024-01-01"', '"007"', '"\\u00e9\\ud83d\\ude00\\u0000"', "7", "-0", "true", "null"]
UNUSUAL_VALUES = [
    *("1.50", "1e3", "NaN", "9" * 20, "[1]", '{"x": 1}'),
    *('"\\ud800"', '"\\udc00"', '"\udcff"', '"\t"', "07", '"a'),
]
UNUSUAL_LINES = [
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


def make_block(rng):
    """Return seven lines of JSON that are mostly alike, with an occasional unusual value or line."""
    usual_row = {key: rng.choice(COMMON_VALUES) for key in "ab"}
    lines = []
    for _ in range(7):
        members = [
            f'"{key}": {value if rng.random() < 0.95 else rng.choice(COMMON_VALUES + UNUSUAL_VALUES)}'
            for key, value in usual_row.items()
        ]
        lines.append("{" + ", ".join(members) + "}")
    lines = [line if rng.random() < 0.96 else rng.choice(UNUSUAL_LINES) for line in lines]
    text = rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])
    return text.encode(errors="surrogateescape")


def read_block(block):
    """Return each record's problem, and its non-null cells under each conversion that the build stages use."""
    results = []
    for batch in records.read_json_lines(io.BytesIO(block)):
        columns = {}
        for name in batch.table.column_names:
            conversions = [convert(batch.table[name]).to_pylist() for convert in (as_text, is_nested, as_sql_column)]
            columns[name] = list(zip(*conversions, strict=True))
        for row, problem in enumerate(batch.problems.to_pylist()):
            cells = {name: column[row] for name, column in columns.items() if column[row][0] is not None}
            results.append((problem, cells))
    return results


def test_the_arrow_fast_path_gives_the_same_records_as_parsing_line_by_line(monkeypatch):
    rng = random.Random(5)
    blocks = [make_block(rng) for _ in range(600)]
    assert 150 < sum(json_blocks.parse_flat_block(block) is not None for block in blocks) < 450
    with_fast_path = list(map(read_block, blocks))
    monkeypatch.setattr(json_blocks, "parse_flat_block", lambda block: None)
    assert with_fast_path == list(map(read_block, blocks))


@pytest.mark.parametrize("window_chars", [5, 16, 100])
def test_a_streamed_array_gives_the_same_values_and_errors_at_any_window_size(monkeypatch, window_chars):
    monkeypatch.setattr(json_reader, "_WINDOW_CHARS", window_chars)
    values = [{"text": "é\n" * n, "n": [n * 1000.5, True]} for n in range(30)] + [12345678]
    text = json.dumps(values, indent=1)
    assert [entry.value for entry in json_reader.stream_array(io.StringIO(text), "f")] == values
    misspelled = text.replace("2001.0", "oops")
    misspelled_line = misspelled.count("\n", 0, misspelled.index("oops")) + 1
    for damaged, message in (
        (text[:-40], "cut short"),
        (misspelled, f"line {misspelled_line}: expecting value. Fix"),
        (text + " " * 300 + "[]", "more text follows"),
    ):
        with pytest.raises(InputError, match=message):
            list(json_reader.stream_array(io.StringIO(damaged), "f"))
