"""The streaming readers for JSON and CSV must give the same records as simple parsing does."""

import io
import json
import random

import pytest

from goldline import InputError
from goldline.sources import limits
from goldline.sources.cells import as_sql_column, as_text, is_nested
from goldline.sources.readers import csv_blocks, json_blocks, records
from goldline.sources.readers import json as json_reader
from tests.sources.reading import read_file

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
    assert 150 < sum(json_blocks.parse_block(block) is not None for block in blocks) < 450
    with_fast_path = list(map(read_block, blocks))
    monkeypatch.setattr(json_blocks, "parse_block", lambda block: None)
    assert with_fast_path == list(map(read_block, blocks))


NESTED_VALUES = [
    *(
        '{"x": [1, {"y": "a, b"}], "z": "]}"}',
        "[]",
        "{ }",
        '["\\\\", "\\"", "\\\\\\"{"]',
        '{"x": 1, "x": 1}',
        '"é: \\/"',
    ),
    *("[1.50, -0, NaN]", "0.5", '""', '" a "', '\t"a"\t', "NaN", "[" * 150 + "]" * 150),
]
DAMAGE = [*'"\\{}[],: \t\n', "", '"a":', '"\\u0061": 1, ', '"c,": 1, ', '"x": 2, ', "\udcff", "[" * 60]


def make_nested_block(rng):
    """Return five lines of nested JSON with some keys left out, in which a character is sometimes replaced."""
    lines = []
    for _ in range(5):
        colon, comma = rng.choice([(":", ","), (": ", ", ")])
        keys = rng.sample("abé", rng.randint(1, 3))
        members = [f'"{key}"{colon}{rng.choice(COMMON_VALUES + NESTED_VALUES)}' for key in keys]
        lines.append("{" + comma.join(members) + "}" if rng.random() < 0.98 else rng.choice(UNUSUAL_LINES))
    text = rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])
    while rng.random() < 0.4:
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(DAMAGE) + text[place + rng.randrange(2) :]
    return text.encode(errors="surrogateescape")


@pytest.mark.parametrize("make", [make_block, make_nested_block])
def test_cutting_records_into_members_gives_the_same_records_as_parsing_line_by_line(monkeypatch, make):
    monkeypatch.setattr(json_blocks, "_MIN_LINES_TO_CUT", 1)
    monkeypatch.setattr(json_blocks, "_infer_flat_schema", lambda sample: None)
    rng = random.Random(5)
    blocks = [make(rng) for _ in range(600)]
    assert 200 < sum(json_blocks.parse_block(block) is not None for block in blocks) < 500
    with_fast_path = list(map(read_block, blocks))
    monkeypatch.setattr(json_blocks, "parse_block", lambda block: None)
    assert with_fast_path == list(map(read_block, blocks))


@pytest.mark.parametrize("depth", [199, 200, 201])
def test_a_block_of_many_records_has_the_nesting_limit_of_a_single_record(depth):
    results = read_block(b'{"a": [1]}\n' * 2000 + b'{"a": ' + b"[" * depth + b"]" * depth + b"}")
    assert [problem for problem, _ in results[-2:]] == [None, limits.TOO_DEEP if depth > 200 else None]


PLAIN_CELLS = ["a", "007", " b c ", "é", "NULL", "", "\\"]
QUOTED_CELLS = ['"x,;\ty"', '""', '"say ""hi"""', '5" or "6']
CSV_DAMAGE = [*'",; \t\r\n\0\ufeff\udcff', "", "\n\n", '"a\nb"', "\n,,\n", "\n\ufeff", "\nid,text,label\n"]


def make_csv(rng):
    """Return a table of twenty rows, in which a character is sometimes replaced."""
    delimiter, cells = rng.choice(",,;\t|"), rng.choice([PLAIN_CELLS, PLAIN_CELLS + QUOTED_CELLS])
    header = rng.choice([["id", "text", "label"]] * 4 + [['"id"', '"text"', "label"], ["id", " text", " label"]])
    rows = [header, *([str(number), *rng.choices(cells, k=2)] for number in range(20))]
    text = rng.choice(["\n", "\r\n"]).join(map(delimiter.join, rows)) + rng.choice(["", "\n", "\n\n"])
    while rng.random() < 0.5:
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(CSV_DAMAGE) + text[place + rng.randrange(2) :]
    return (rng.choice(["", "\ufeff"]) + text).encode(errors="surrogateescape")


@pytest.mark.parametrize("quoted", [None, True, False])
def test_parsing_csv_in_blocks_gives_the_same_records_and_warnings_as_row_by_row(tmp_path, monkeypatch, quoted):
    def read(content):
        try:
            return read_file(tmp_path / "table.csv", content, quoted=quoted)
        except InputError as error:
            return str(error)

    monkeypatch.setattr(json_blocks, "BLOCK_BYTES", 60)
    rng = random.Random(5)
    contents = [make_csv(rng) for _ in range(400)]
    in_blocks = list(map(read, contents))
    monkeypatch.setattr(csv_blocks, "parse_blocks", lambda *arguments: [None])
    assert in_blocks == list(map(read, contents))


def test_a_well_formed_csv_file_is_not_parsed_row_by_row(tmp_path, monkeypatch):
    monkeypatch.delattr(records, "_batch_entries")
    reading = read_file(tmp_path / "table.csv", '\ufeffid,"text"\r\n007,"a, ""b"""\r\n8,\r\n\r\n')
    assert reading.records == [{"id": "007", "text": 'a, "b"'}, {"id": "8", "text": ""}]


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
