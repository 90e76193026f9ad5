"""Finding, reading and rewriting files of records in every supported format."""

import csv
import gzip
import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from goldline import InputError
from goldline.sources.cells import as_text
from goldline.sources.fetch.locate import locate
from goldline.sources.readers.records import read_records
from goldline.sources.rewrite import rewrite

RECORDS = [{"id": "007", "text": 'a, "b"\nc é'}, {"id": "NA", "text": "2024-01-01"}, {"id": "3", "text": "null"}]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def make_csv(delimiter):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["id", "text"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(RECORDS)
    return text.getvalue()


def make_parquet():
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(RECORDS), sink)
    return sink.getvalue()


def make_zip(files):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return sink.getvalue()


SAMPLE_FILES = {
    "array.json": json.dumps(RECORDS, indent=1).encode(),
    "held.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "lines.jsonl": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "misnamed.csv": JSON_LINES.encode("utf-16"),
    "lines.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "lines.jsonl.zst": pa.compress(JSON_LINES.encode(), "zstd", asbytes=True),
    "titled.csv": f"My export\r\n\r\n{make_csv(';')}".encode(),
    "spaced.csv": 'id, text\n007, "a, ""b""\nc é"\nNA, 2024-01-01\n3, null\n'.encode(),
    "tabs.tsv": make_csv("\t").encode(),
    "table.parquet": make_parquet(),
    "one.zip": make_zip({"inner/a.jsonl": JSON_LINES, "README.md": "Notes"}),
}


def read(path):
    """Return a file's records as dicts of strings."""
    records = []
    for batch in read_records(path):
        records += pa.table({name: as_text(batch.table[name]) for name in batch.table.column_names}).to_pylist()
    return records


@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_every_format_gives_the_same_records(tmp_path, name):
    (tmp_path / name).write_bytes(SAMPLE_FILES[name])
    assert read(tmp_path / name) == RECORDS


@pytest.mark.parametrize("name", [name for name in SAMPLE_FILES if name != "one.zip"])
def test_kept_records_are_rewritten_in_their_original_format(tmp_path, name):
    (tmp_path / name).write_bytes(SAMPLE_FILES[name])
    out = tmp_path / f"clean-{name}"
    rewrite(tmp_path / name, [True, False, True], out)
    assert read(out) == [RECORDS[0], RECORDS[2]]
    assert out.read_bytes()[:3] == SAMPLE_FILES[name][:3]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize(
    ("name", "original", "expected"),
    [
        ("a.jsonl", '{"a": "x"}\r\n{"a": "é😀"}\r\n', '{"a": "é😀"}\r\n'),
        ("a.jsonl", '\ufeff{"a": "x"}\n{"a": "é😀"}\n', '\ufeff{"a": "é😀"}\n'),
        ("a.json", '\ufeff[{"a": "x"}, {"a": "é😀"}]', '\ufeff[{"a": "é😀"}]'),
        ("a.csv", "\ufeff文,a\n1,x\n2,é😀\n", "\ufeff文,a\n2,é😀\n"),
    ],
)
def test_a_rewritten_file_keeps_its_encoding_byte_order_and_bom(tmp_path, encoding, name, original, expected):
    (tmp_path / name).write_bytes(original.encode(encoding))
    assert [record["a"] for record in read(tmp_path / name)] == ["x", "é😀"]
    rewrite(tmp_path / name, [False, True], tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == expected.encode(encoding)


def test_a_bad_line_invalidates_only_its_own_record(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'{"a": 1}\n{"a": \n{"a": "\xff"}\n{"a": 1, "a": 2}\n{"a": 1.50}\n')
    assert [record["a"] for record in read(path)] == ["1", None, None, None, "1.50"]
    assert next(read_records(path)).problems.null_count == 2


@pytest.mark.parametrize("name", ["array.json", "lines.jsonl.gz", "table.parquet", "one.zip"])
def test_a_truncated_file_is_an_error(tmp_path, name):
    (tmp_path / name).write_bytes(SAMPLE_FILES[name][:-12])
    with pytest.raises(InputError, match=r"cut short|invalid JSON"):
        read(tmp_path / name)


def test_folders_globs_and_archives_give_their_data_files(tmp_path):
    for name in ("data/a.jsonl", "data/deep/b.jsonl", "data/.hidden.jsonl", "data/README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(JSON_LINES)
    with tarfile.open(tmp_path / "data.tgz", "w:gz") as archive:
        archive.add(tmp_path / "data", ".")
    for address in ("data", "data/**/*.jsonl", "data.tgz"):
        assert [file.name for file in locate(address, tmp_path, tmp_path / "cache")] == ["a.jsonl", "deep/b.jsonl"]


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    (tmp_path / "bad.zip").write_bytes(make_zip({"../../../escaped.jsonl": JSON_LINES}))
    with pytest.raises(InputError, match="outside the archive"):
        locate("bad.zip", tmp_path, tmp_path / "cache")
    assert not list(tmp_path.rglob("escaped.jsonl"))
