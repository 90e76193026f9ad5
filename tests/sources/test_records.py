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
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def table(separator):
    writer = csv.DictWriter(text := io.StringIO(), ["id", "text"], delimiter=separator)
    writer.writeheader()
    writer.writerows(RECORDS)
    return text.getvalue()


def parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), sink := io.BytesIO())
    return sink.getvalue()


def zipped(files):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return sink.getvalue()


FORMS = {
    "array.json": json.dumps(RECORDS, indent=1).encode(),
    "held.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "lines.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "misnamed.csv": LINES.encode("utf-16"),
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "lines.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "titled.csv": f"My export\r\n\r\n{table(';')}".encode(),
    "spaced.csv": 'id, text\n007, "a, ""b""\nc é"\nNA, 2024-01-01\n3, null\n'.encode(),
    "tabs.tsv": table("\t").encode(),
    "table.parquet": parquet(),
    "one.zip": zipped({"inner/a.jsonl": LINES, "README.md": "Notes"}),
}


def read(path):
    batches = [{name: as_text(one.table[name]) for name in one.table.column_names} for one in read_records(path)]
    return [record for batch in batches for record in pa.table(batch).to_pylist()]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_records(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    assert read(tmp_path / name) == RECORDS


@pytest.mark.parametrize("name", [name for name in FORMS if name != "one.zip"])
def test_chosen_records_are_written_in_the_form_they_came_in(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    rewrite(tmp_path / name, [True, False, True], out := tmp_path / f"clean-{name}")
    assert read(out) == [RECORDS[0], RECORDS[2]]
    assert out.read_bytes()[:3] == FORMS[name][:3]


def test_a_bad_line_costs_only_itself(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b'{"a": 1}\n{"a": \n{"a": "\xff"}\n{"a": 1, "a": 2}\n{"a": 1.50}\n')
    assert [record["a"] for record in read(path)] == ["1", None, None, None, "1.50"]
    assert next(read_records(path)).problems.null_count == 2


@pytest.mark.parametrize("name", ["array.json", "lines.jsonl.gz", "table.parquet", "one.zip"])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name][:-12])
    with pytest.raises(InputError, match=r"cut short|invalid JSON"):
        read(tmp_path / name)


def test_folders_globs_and_archives_give_their_data_files(tmp_path):
    for name in ("data/a.jsonl", "data/deep/b.jsonl", "data/.hidden.jsonl", "data/README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(LINES)
    with tarfile.open(tmp_path / "data.tgz", "w:gz") as archive:
        archive.add(tmp_path / "data", ".")
    for address in ("data", "data/**/*.jsonl", "data.tgz"):
        assert [file.name for file in locate(address, tmp_path, tmp_path / "cache")] == ["a.jsonl", "deep/b.jsonl"]


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    (tmp_path / "bad.zip").write_bytes(zipped({"../../../escaped.jsonl": LINES}))
    with pytest.raises(InputError, match="outside the archive"):
        locate("bad.zip", tmp_path, tmp_path / "cache")
    assert not list(tmp_path.rglob("escaped.jsonl"))
