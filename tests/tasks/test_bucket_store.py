"""A store in a bucket survives killed builds, concurrent builds, outages and corrupted files."""

import json
import shutil
import threading

import pytest

import goldline
from goldline import InputError
from goldline.errors import TransientError
from goldline.files import user_cache
from goldline.locations.bucket import Bucket
from goldline.store.layout import DatasetFolder
from tests.corpus import documents
from tests.s3 import credentials_for
from tests.shop import run_cli, start_python, valid_questions

BUILD = "import goldline, sys; print(goldline.build(sys.argv[1], store=sys.argv[2]).version)"

# This build exits abruptly just before it writes a key that contains its third argument.
KILLED_BUILD = f"""
import os, sys
from goldline.locations.bucket import Bucket
def exit_before(method):
    return lambda self, *args: os._exit(9) if sys.argv[3] in self.key else method(self, *args)
for name in ("upload", "write", "compare_and_swap"):
    setattr(Bucket, name, exit_before(getattr(Bucket, name)))
{BUILD}
"""


@pytest.fixture
def transfers(monkeypatch):
    """Record the names of the files that are uploaded and fetched."""
    names = {"upload": [], "download": []}

    def record_calls(method_name):
        method = getattr(Bucket, method_name)

        def recording_method(self, path):
            names[method_name].append(self.name)
            return method(self, path)

        monkeypatch.setattr(Bucket, method_name, recording_method)

    record_calls("upload")
    record_calls("download")
    return names


def all_versions_verify(address):
    versions = DatasetFolder.of(address).versions()
    return all(goldline.open(f"{address}@{version}").verify() == [] for version in versions)


def test_only_missing_files_are_uploaded_and_only_needed_files_are_fetched(corpus, s3, transfers):
    recipe = corpus.recipe(documents(range(20)), documents([90]))
    first = goldline.build(recipe, store=s3.store)
    assert first.version == goldline.build(recipe).version
    assert json.loads(s3.get(f"{s3.store}/corpus/latest.json")) == {"version": first.version}

    shutil.rmtree(user_cache() / "buckets")
    transfers["upload"].clear()
    assert goldline.build(recipe, store=s3.store).version == first.version
    assert transfers == {"upload": [], "download": []}
    second = goldline.build(corpus.recipe(documents(range(20)), documents([90, 91])), store=s3.store)
    assert sorted(name.rpartition("-")[0] for name in transfers["upload"]) == ["ledger", "rows-test", "tokens-test"]

    shutil.rmtree(user_cache() / "buckets")
    transfers["download"].clear()
    for _ in range(2):
        assert goldline.open(second.address).rows("test")["row_id"].to_pylist() == ["d90", "d91"]
    assert [name.rpartition("-")[0] for name in transfers["download"]] == ["rows-test"]


def test_a_flipped_byte_is_reported_with_its_file_and_the_next_build_repairs_it(corpus, s3):
    recipe = corpus.recipe(documents(range(9)))
    dataset = goldline.build(recipe, store=s3.store)
    tokens = dataset.tokens("train")[:].tolist()
    dataset.paths("tokens", "train")[0].write_bytes(b"a damaged copy in the cache")
    assert goldline.open(dataset.address).tokens("train")[:].tolist() == tokens

    damaged = s3.listed(f"{s3.store}/corpus/files/tokens-train")[0]
    s3.flip_a_byte(damaged)
    assert goldline.open(dataset.address).verify() == [f"{damaged}: the file does not match its checksum."]
    shutil.rmtree(user_cache() / "buckets")
    with pytest.raises(InputError, match=damaged):
        goldline.open(dataset.address).tokens("train")
    repaired = goldline.build(recipe, store=s3.store)
    assert (repaired.version, repaired.verify()) == (dataset.version, [])


@pytest.mark.slow
def test_a_build_killed_during_its_upload_leaves_the_latest_version_intact(corpus, s3, transfers):
    first = goldline.build(corpus.recipe(documents(range(5))), store=s3.store)
    recipe = corpus.recipe(documents(range(9)))
    for key in ("files/ledger", "versions/", "latest.json"):
        assert start_python(KILLED_BUILD, recipe, s3.store, key).wait() == 9
        assert goldline.open(f"{s3.store}/corpus").version == first.version
        assert all_versions_verify(f"{s3.store}/corpus")
    transfers["upload"].clear()
    assert goldline.build(recipe, store=s3.store).manifest.rows["train"] == 9
    assert transfers["upload"] == []


@pytest.mark.slow
def test_concurrent_builds_of_different_data_leave_both_versions_intact(corpus, s3, tmp_path):
    recipes = [
        shutil.copy(
            corpus.recipe(sources=[corpus.write(f"{n}.jsonl", documents(range(n))).name]), corpus.folder / f"{n}.yaml"
        )
        for n in (20, 21)
    ]
    builds = [start_python(BUILD, recipe, s3.store, XDG_CACHE_HOME=str(tmp_path / recipe.stem)) for recipe in recipes]
    versions = {build.communicate()[0].strip() for build in builds}
    assert set(DatasetFolder.of(f"{s3.store}/corpus").versions()) == versions
    assert len(versions) == 2
    assert goldline.open(f"{s3.store}/corpus").version in versions
    assert all_versions_verify(f"{s3.store}/corpus")


@pytest.mark.slow
@pytest.mark.parametrize("attempts", [1, 30])
def test_an_outage_during_the_upload_never_publishes_a_partial_version(corpus, s3, monkeypatch, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    first = goldline.build(corpus.recipe(documents(range(5))), store=s3.store)
    recipe = corpus.recipe(documents(range(9)))
    upload = Bucket.upload
    restart = threading.Timer(1, s3.server.start)

    def upload_with_outage(self, path):
        if self.name.startswith("ledger") and restart.ident is None:
            s3.server.kill()
            restart.start()
        upload(self, path)

    monkeypatch.setattr(Bucket, "upload", upload_with_outage)
    try:
        if attempts == 1:
            with pytest.raises(TransientError, match="Run again later"):
                goldline.build(recipe, store=s3.store)
            restart.join()
            assert goldline.open(f"{s3.store}/corpus").version == first.version
        second = goldline.build(recipe, store=s3.store)
    finally:
        restart.join()
    assert (goldline.open(f"{s3.store}/corpus").version, second.manifest.rows["train"]) == (second.version, 9)
    assert all_versions_verify(f"{s3.store}/corpus")


def test_the_access_policies_allow_each_role_only_what_it_needs(shop, s3, monkeypatch):
    def assume_role(role):
        for name, value in credentials_for(role).items():
            monkeypatch.setenv(name, value)

    source = f"{s3.sources}/q.jsonl"
    s3.put(source, shop.write("q", valid_questions(range(3))).read_bytes())
    recipe, root = shop.recipe(sources=[source], store=s3.store), Bucket.from_url(s3.store)
    assume_role("writer")
    dataset = goldline.build(recipe)
    assert run_cli("gc", s3.store).returncode == 0
    for role, denied in {
        "writer": source,
        "trainer": f"{root}/shop/latest.json",
        "reader": f"{root}/shop/runs/r/x",
    }.items():
        assume_role(role)
        assert goldline.open(dataset.address).verify() == []
        with pytest.raises(InputError, match="403 AccessDenied"):
            Bucket.from_url(denied).write("")
    with pytest.raises(InputError, match="403 AccessDenied"):
        Bucket.from_url(source).read()
