"""In-memory tables, written by `write_table_source` and read back by the ordinary readers."""

import datetime
import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from goldline import InputError
from goldline.sources.cells import as_text
from goldline.sources.readers.records import read_records
from goldline.sources.tables import is_table, write_table_source

ROWS = [{"id": 1, "text": "café"}, {"id": 2, "text": None}, {"id": 3, "text": "three"}]


@pytest.fixture
def round_trip(tmp_path):
    """Return a function that writes a small table, and reads its columns back as text."""

    def write_and_read(table):
        (batch,) = read_records(write_table_source(table, tmp_path))
        return {name: as_text(batch.table[name]).to_pylist() for name in batch.table.column_names}

    return write_and_read


@pytest.mark.parametrize(
    "convert", [list, pd.DataFrame, pa.Table.from_pylist, pa.RecordBatch.from_pylist, datasets.Dataset.from_list]
)
def test_every_type_of_table_gives_the_same_records(round_trip, convert):
    assert is_table(convert(ROWS))
    assert round_trip(convert(ROWS)) == {"id": ["1", "2", "3"], "text": ["café", None, "three"]}


def test_the_file_depends_on_the_content_and_not_on_the_layout_in_memory(tmp_path):
    table = pa.Table.from_pylist(ROWS)
    path = write_table_source(table, tmp_path)
    modified = path.stat().st_mtime_ns
    for same_content in (
        pa.concat_tables([table[:1], table[1:]]),
        pa.concat_tables([table, table]).combine_chunks()[3:],
        pd.DataFrame(ROWS, index=[7, 8, 9]),
        pd.DataFrame(ROWS).astype({"text": "category"}),
        datasets.Dataset.from_list(ROWS[::-1]).select([2, 1, 0]),
    ):
        assert write_table_source(same_content, tmp_path) == path
    assert (list(tmp_path.iterdir()), path.stat().st_mtime_ns) == ([path], modified)
    assert write_table_source(table[:2], tmp_path) != path


def test_a_damaged_earlier_copy_is_replaced(tmp_path):
    path = write_table_source(ROWS, tmp_path)
    content = path.read_bytes()
    path.write_bytes(b"damaged")
    assert write_table_source(ROWS, tmp_path).read_bytes() == content


def test_a_large_table_has_row_groups_of_a_few_megabytes(tmp_path):
    table = pa.table({"text": [f"{number:01000}" for number in range(10_000)]})
    path = write_table_source(table, tmp_path)
    assert pq.ParquetFile(path).num_row_groups == 3
    assert pq.read_table(path) == table


def test_only_a_named_index_becomes_a_column(round_trip):
    frame = pd.DataFrame(ROWS)
    assert list(round_trip(frame.iloc[[2, 0]])) == ["id", "text"]
    for indexed in (frame.set_index("id"), frame.set_index("id", drop=False), frame.set_index("id", append=True)):
        assert round_trip(indexed) == round_trip(frame)


def test_mixed_and_nested_pandas_columns_keep_their_values(round_trip):
    frame = pd.DataFrame(
        {
            "mixed": [1, "two", np.nan, pd.NA],
            "nested": [{"a": 1}, {"b": np.array([1, 2]), "a": 2.5}, {}, None],
            0: [datetime.datetime(2020, 1, 2), pd.NaT, pd.NaT, pd.NaT],
        }
    )
    assert round_trip(frame) == {
        "mixed": ["1", "two", None, None],
        "nested": ['{"a":1}', '{"b":[1,2],"a":2.5}', "{}", None],
        "0": ["2020-01-02 00:00:00", None, None, None],
    }


def test_dicts_may_have_different_keys(round_trip):
    assert round_trip([{"a": 1}, {"a": 2.5, "b": "x"}]) == {"a": ["1", "2.5"], "b": [None, "x"]}


def test_an_arrow_type_that_parquet_lacks_is_still_written(round_trip):
    assert round_trip(pa.table({"id": [1], "empty": [{}]})) == {"id": ["1"], "empty": ["{}"]}


def test_a_dataset_is_read_in_its_current_order_with_label_names(round_trip):
    label = datasets.ClassLabel(names=["no", "yes"])
    dataset = datasets.Dataset.from_dict(
        {"id": [0, 1, 2, 3], "label": [0, 1, -1, 1], "tags": [[0], [1, 0], None, []]},
        datasets.Features({"id": datasets.Value("int64"), "label": label, "tags": datasets.List(label)}),
    )
    assert round_trip(dataset.filter(lambda row: row["id"] > 0).select([2, 1, 0])) == {
        "id": ["3", "2", "1"],
        "label": ["yes", None, "yes"],
        "tags": ["[]", None, '["yes","no"]'],
    }
    shuffled = dataset.shuffle(seed=1)
    assert round_trip(shuffled)["id"] == [str(row["id"]) for row in shuffled]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), r'Pick a split, as in dataset\["train"\]'),
        ({"id": [1]}, "type dict can't be used as a table"),
        ([{"id": 1}, "two"], "Item 1 of the list has the type str"),
        ([], "no rows"),
        ([{"id": 1}, {"id": object()}], "Row 1 .* type object"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), '2 columns called "a"'),
        (pd.DataFrame({"a": [1]}).rename_axis("a"), '2 columns called "a"'),
        (pa.table([[1], [2]], names=["a", "a "]), '2 columns called "a"'),
    ],
)
def test_an_unusable_value_is_explained_and_leaves_no_file(tmp_path, value, message):
    with pytest.raises(InputError, match=message):
        write_table_source(value, tmp_path)
    assert not list(tmp_path.iterdir())


def test_pandas_and_datasets_are_not_imported_for_other_tables(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    code = """
import pathlib, sys
import pyarrow.parquet as pq
from goldline.sources.tables import write_table_source
for table in ([{"a": 1}], pq.ParquetFile("rows.parquet").read()):
    write_table_source(table, pathlib.Path("out"))
assert not {"pandas", "datasets"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
