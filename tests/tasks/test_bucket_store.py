"""A store in a bucket, through kills, races, outages and damage."""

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
from tests.s3 import keys_of
from tests.shop import command, python, sound

BUILD = "import goldline, sys; print(goldline.build(sys.argv[1], store=sys.argv[2]).version)"

KILLED = f"""
import os, sys
from goldline.locations.bucket import Bucket
def dying(act):
    return lambda self, *rest: os._exit(9) if sys.argv[3] in self.key else act(self, *rest)
Bucket.send, Bucket.write, Bucket.compare_and_swap = map(dying, (Bucket.send, Bucket.write, Bucket.compare_and_swap))
{BUILD}
"""


@pytest.fixture
def moved(monkeypatch):
    """The names of the files that are sent, and of those that are fetched."""
    names = {"upload": [], "fetch": []}

    def noting(how, act):
        return lambda self, path: names[how].append(self.name) or act(self, path)

    for how in names:
        monkeypatch.setattr(Bucket, how, noting(how, getattr(Bucket, how)))
    return names


def all_whole(address):
    return all(goldline.open(f"{address}@{one}").verify() == [] for one in DatasetFolder.of(address).versions())


def test_only_missing_files_are_sent_and_only_needed_ones_fetched(corpus, s3, moved):
    recipe = corpus.recipe(documents(range(20)), documents([90]))
    first = goldline.build(recipe, store=s3.store)
    assert first.version == goldline.build(recipe).version
    assert json.loads(s3.get(f"{s3.store}/corpus/latest.json")) == {"version": first.version}

    shutil.rmtree(user_cache() / "buckets")
    moved["upload"].clear()
    assert goldline.build(recipe, store=s3.store).version == first.version
    assert moved == {"upload": [], "fetch": []}
    second = goldline.build(corpus.recipe(documents(range(20)), documents([90, 91])), store=s3.store)
    assert sorted(name.rpartition("-")[0] for name in moved["upload"]) == ["ledger", "rows-test", "tokens-test"]

    shutil.rmtree(user_cache() / "buckets")
    moved["fetch"].clear()
    for _ in range(2):
        assert goldline.open(second.address).rows("test")["row_id"].to_pylist() == ["d90", "d91"]
    assert [name.rpartition("-")[0] for name in moved["fetch"]] == ["rows-test"]


def test_a_flipped_byte_is_refused_by_name_and_the_next_build_mends_it(corpus, s3):
    dataset = goldline.build(recipe := corpus.recipe(documents(range(9))), store=s3.store)
    tokens = dataset.tokens("train")[:].tolist()
    dataset.paths("tokens", "train")[0].write_bytes(b"a damaged copy in the cache")
    assert goldline.open(dataset.address).tokens("train")[:].tolist() == tokens

    s3.flip_a_byte(damaged := s3.listed(f"{s3.store}/corpus/files/tokens-train")[0])
    assert goldline.open(dataset.address).verify() == [f"{damaged}: the file does not match its checksum."]
    shutil.rmtree(user_cache() / "buckets")
    with pytest.raises(InputError, match=damaged):
        goldline.open(dataset.address).tokens("train")
    mended = goldline.build(recipe, store=s3.store)
    assert (mended.version, mended.verify()) == (dataset.version, [])


@pytest.mark.slow
def test_a_build_killed_during_its_upload_leaves_the_latest_whole(corpus, s3, moved):
    first = goldline.build(corpus.recipe(documents(range(5))), store=s3.store)
    recipe = corpus.recipe(documents(range(9)))
    for before in ("files/ledger", "versions/", "latest.json"):
        assert python(KILLED, recipe, s3.store, before).wait() == 9
        assert goldline.open(f"{s3.store}/corpus").version == first.version
        assert all_whole(f"{s3.store}/corpus")
    moved["upload"].clear()
    assert goldline.build(recipe, store=s3.store).manifest.rows["train"] == 9
    assert moved["upload"] == []


@pytest.mark.slow
def test_two_machines_that_build_other_data_at_once_leave_both_versions_whole(corpus, s3, tmp_path):
    recipes = [
        shutil.copy(
            corpus.recipe(sources=[corpus.write(f"{n}.jsonl", documents(range(n))).name]), corpus.folder / f"{n}.yaml"
        )
        for n in (20, 21)
    ]
    builds = [python(BUILD, one, s3.store, XDG_CACHE_HOME=str(tmp_path / one.stem)) for one in recipes]
    versions = {build.communicate()[0].strip() for build in builds}
    assert set(DatasetFolder.of(f"{s3.store}/corpus").versions()) == versions
    assert len(versions) == 2
    assert goldline.open(f"{s3.store}/corpus").version in versions
    assert all_whole(f"{s3.store}/corpus")


@pytest.mark.slow
@pytest.mark.parametrize("attempts", [1, 30])
def test_a_server_that_goes_away_during_the_upload_never_gets_a_partial_latest(corpus, s3, monkeypatch, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    first = goldline.build(corpus.recipe(documents(range(5))), store=s3.store)
    recipe, send, back = corpus.recipe(documents(range(9))), Bucket.send, threading.Timer(1, s3.server.start)

    def interrupted(self, path):
        if self.name.startswith("ledger") and back.ident is None:
            s3.server.kill()
            back.start()
        send(self, path)

    monkeypatch.setattr(Bucket, "upload", interrupted)
    try:
        if attempts == 1:
            with pytest.raises(TransientError, match="Run again later"):
                goldline.build(recipe, store=s3.store)
            back.join()
            assert goldline.open(f"{s3.store}/corpus").version == first.version
        second = goldline.build(recipe, store=s3.store)
    finally:
        back.join()
    assert (goldline.open(f"{s3.store}/corpus").version, second.manifest.rows["train"]) == (second.version, 9)
    assert all_whole(f"{s3.store}/corpus")


def test_the_policies_let_each_role_do_its_work_and_no_more(shop, s3, monkeypatch):
    def become(role):
        for name, value in keys_of(role).items():
            monkeypatch.setenv(name, value)

    s3.put(source := f"{s3.sources}/q.jsonl", shop.write("q", sound(range(3))).read_bytes())
    recipe, root = shop.recipe(sources=[source], store=s3.store), Bucket.at(s3.store)
    become("writer")
    dataset = goldline.build(recipe)
    assert command("gc", s3.store).returncode == 0
    for role, denied in {
        "writer": source,
        "trainer": f"{root}/shop/latest.json",
        "reader": f"{root}/shop/runs/r/x",
    }.items():
        become(role)
        assert goldline.open(dataset.address).verify() == []
        with pytest.raises(InputError, match="403 AccessDenied"):
            Bucket.at(denied).write("")
    with pytest.raises(InputError, match="403 AccessDenied"):
        Bucket.at(source).read()
