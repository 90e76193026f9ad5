"""Sources at s3:// addresses."""

import shutil
import sqlite3

import pytest

import goldline
from goldline import InputError
from goldline.locations.bucket import Bucket
from goldline.progress import SILENT
from goldline.sources.fetch.s3 import mirror
from tests.corpus import documents, prose
from tests.engine.test_damaged_cache import flip_bit
from tests.shop import outcomes, question, valid_questions


def upload(folder, s3):
    """Copy a folder's files to the test's `sources` prefix."""
    for path in folder.rglob("*"):
        if path.is_file():
            s3.put(f"{s3.sources}/{path.relative_to(folder)}", path.read_bytes())


@pytest.mark.parametrize(
    "path", ["data/a.jsonl", "data", "data/", "data/*.jsonl", "**/b [1].jsonl", "notes", "all.zip"]
)
def test_a_source_gives_the_same_version_from_a_bucket_as_from_disk(corpus, s3, path, tmp_path):
    corpus.write("data/a.jsonl", documents(range(3)))
    corpus.write("data/deep/b 1.jsonl", documents([4]))
    corpus.write("data-old/a.jsonl", documents([5]))
    corpus.write("notes/one.txt", [prose(6)])
    shutil.make_archive(corpus.folder / "all", "zip", corpus.folder / "data")
    upload(corpus.folder, s3)
    s3.put(f"{s3.sources}/data/deep/", b"")
    from_bucket = goldline.build(corpus.recipe(sources=[f"{s3.sources}/{path}"]), store=tmp_path / "other")
    assert from_bucket.version == corpus.build(sources=[path]).version


def test_only_changed_objects_are_fetched_again_and_deleted_ones_are_dropped(shop, s3, monkeypatch):
    shop.write("parts/a.jsonl", [*valid_questions([1]), question("Why?", "SELECT cause FROM returns", id="why")])
    shop.write("parts/b.jsonl", valid_questions([2]))
    upload(shop.folder, s3)
    recipe = shop.recipe(sources=[f"{s3.sources}/parts"], sql={"databases": f"{s3.sources}/databases"})
    first = goldline.build(recipe)
    fetched = []
    real_fetch = Bucket.download

    def record_fetch(location, path):
        fetched.append(location.name)
        return real_fetch(location, path)

    monkeypatch.setattr(Bucket, "download", record_fetch)
    assert (goldline.build(recipe).version, fetched) == (first.version, [])

    s3.put(f"{s3.sources}/parts/c.jsonl", shop.write("c", valid_questions([3])).read_bytes())
    s3.client.delete_object(**s3.named(f"{s3.sources}/parts/b.jsonl"))
    assert (set(outcomes(goldline.build(recipe))), fetched) == ({"q1", "q3", "why"}, ["c.jsonl"])

    with sqlite3.connect(shop.database) as connection:
        connection.execute("DELETE FROM returns")
    s3.put(f"{s3.sources}/databases/shop.sqlite", shop.database.read_bytes())
    assert outcomes(goldline.build(recipe))["why"] == "empty"


def test_a_missing_source_is_reported_with_its_recipe_line(corpus, s3):
    with pytest.raises(InputError, match=r"recipe.yaml:3: s3://goldline/sources/\w+/absent: no object"):
        corpus.build(sources=[f"{s3.sources}/absent"])


def test_a_damaged_copy_in_the_mirror_is_fetched_again(s3, tmp_path):
    s3.put(f"{s3.sources}/a.jsonl", b'{"answer": 48}')
    address, base = mirror(f"{s3.sources}/a.jsonl", tmp_path, SILENT)
    flip_bit(base / address, -2)
    mirror(f"{s3.sources}/a.jsonl", tmp_path, SILENT)
    assert (base / address).read_bytes() == b'{"answer": 48}'
