"""Reading systems' predictions, and lining them up with the questions."""

import gzip
import json

import pandas as pd
import pyarrow as pa
import pytest

from goldline.errors import InputError
from goldline.kinds.sql.predictions import read_systems
from goldline.progress import LogProgress

A, B, C = "SELECT 'é, a'", "SELECT 2", "SELECT '\u2028'"
BIRD = "\t----- bird -----\t"


def read(source, ids=("7", "8", "9")):
    """Return one system's queries for three questions, and the warnings."""
    warnings = []
    questions = pa.table({"id": pa.array(ids, pa.string()), "database": ["shop", "shop", "zoo"]})
    (system,) = read_systems(source, questions, LogProgress(warnings.append))
    return [prediction and prediction.sql for prediction in system.predictions], " ".join(warnings)


def write(tmp_path, content):
    path = tmp_path / "predictions"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    "content",
    [
        f"{A}\n{B}\n{C}",
        f"\ufeff{A}\r\n{B}\r\n{C}\r\n\r\n",
        f"{A}\tshop\n{B}\tshop\n{C}\tzoo\n",
        f"{A}\n{B}\n{C}\n".encode("utf-16"),
        gzip.compress(f"{A}\n{B}\n{C}\n".encode(), mtime=0),
        json.dumps({"2": f"{C}{BIRD}zoo", "0": f"{A}{BIRD}shop", "1": B}, indent=1),
        json.dumps({"9": C, "7": A, "8": B}),
        json.dumps([A, B, C]),
        json.dumps([{"sql": A}, {"sql": B}, {"sql": C}]),
        lines({"id": 9, "sql": C}, {"id": "7", "reply": f"Try:\n```sql\n{A};\n```"}, {"id": 8, "sql": B}),
        lines({"position": 2, "sql": C}, {"position": 0, "sql": A}, {"position": 1, "sql": B}),
        f'id,sql\n9,{C}\n7,"{A}"\n8,{B}\n',
    ],
)
def test_every_format_gives_the_same_predictions(tmp_path, content):
    assert read(write(tmp_path, content)) == ([A, B, C], "")


def test_lists_and_tables_are_read_and_ids_are_positions_if_the_questions_have_none():
    frame = pd.DataFrame({"id": [2, 0, 1], "sql": [C, A, B]})
    assert read([A, B, C]) == read({"mine": frame}, ids=[None] * 3) == ([A, B, C], "")


@pytest.mark.parametrize(
    ("content", "expected", "warning"),
    [
        (f"{A}\n\n{C}\n", [A, None, C], "no prediction for 1 of the 3 questions"),
        (f"\tshop\n{B}\tshop\n\n", [None, B, None], "no prediction for 2 of the 3 questions"),
        (f"{A}\n\n{B}\n\n{C}\n", [A, B, C], "blank lines were skipped"),
        (json.dumps({"0": A, "2": C}), [A, None, C], "The first is at position 1"),
        (lines({"id": 9, "sql": C}), [None, None, C], "no prediction for 2"),
        (lines({"id": 9, "query": A, "reply": C}), [None, None, C], "no prediction for 2"),
        (lines({"id": 9, "SQL": A, "reply": C}), [None, None, A], "remove that column if it holds the gold"),
    ],
)
def test_a_gap_shifts_nothing_and_is_reported(tmp_path, content, expected, warning):
    queries, warnings = read(write(tmp_path, content))
    assert queries == expected
    assert warning in warnings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no predictions"),
        (f"{A}\n{B}\n", "2 lines, but there are 3 questions"),
        (f"{A}\n{B}\n{B}\n{C}\n", "4 lines, but there are 3 questions"),
        (f"{A}\tshop\n{C}\tzoo\n{B}\tshop\n", 'line 2 is for the database "zoo", but the question at position 1'),
        (f"{A}\n{B}\n{B}\n".encode("cp1252"), "line 1 has bytes that aren't UTF-8"),
        (json.dumps({"1": A, "2": B, "3": C}), 'no question has the position "3"'),
        (f'{{"0": "{B}", "0": "{B}"}}', 'the position "0" has more than one prediction'),
        (json.dumps({"0": A, "1": [B, C]}), 'the key "1" is not a query'),
        (lines({"id": 7, "sql": A}, {"id": 70, "sql": B}), 'no question has the id "70"'),
        (lines({"id": 7, "sql": A}, {"id": 7, "sql": B}), 'the id "7" has more than one prediction'),
        (lines({"id": 7, "sql": A}, {"sql": B}), "position 1 has no id"),
        (lines({"id": 7, "sql": A}, {"id": 8, "sql": [B, C]}), "`sql` is not text"),
        (lines({"id": 7, "sql": A}, {"id": 8, "sql": B}) + '{"id": 9, "sq', "position 2 can't be read"),
        ("# mine\n" + lines({"id": 7, "sql": A}, {"id": 8, "sql": B}), "position 0 can't be read"),
        (lines({"id": 7, "output": A}), "no record has a `sql` or a `reply`.*output"),
    ],
)
def test_predictions_that_may_not_line_up_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, content))


def test_keys_that_could_be_positions_or_ids_are_refused(tmp_path):
    with pytest.raises(InputError, match="positions or their ids"):
        read(write(tmp_path, json.dumps({"1": A, "2": B})), ids=["1", "2", "3"])
