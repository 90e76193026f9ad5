"""The `gc` and `copy` commands, on a store in a folder and on one in a bucket."""

import json
import shutil
import time

import pytest

import goldline
from goldline.commands import gc
from goldline.engine.cache import LocalCache
from goldline.locations.addresses import parse_location
from goldline.schemas.run import RunRecord
from goldline.schemas.train import TrainSettings
from goldline.store.layout import DatasetFolder
from goldline.store.runs import LOCK_FILE, Run
from goldline.tasks.publish import stage as publish
from tests.corpus import documents
from tests.shop import TINY_MODEL, invoke_cli


def build_versions(corpus, store, count):
    """Build and return `count` versions of a dataset, each with one more row than the last."""
    built = []
    for rows in range(5, 5 + count):
        built.append(corpus.build(documents(range(rows)), documents([90]), store=store))
        time.sleep(1 if store.startswith("s3:") else 0)  # A bucket's clock counts whole seconds.
    return built


def list_files(address):
    return {entry.key for entry in parse_location(address).list_files()}


def run_gc(*arguments):
    """Run `goldline gc`, and return its JSON output."""
    return json.loads(invoke_cli("gc", *arguments, "--json"))


def create_run(dataset):
    """Save the record of a training run on this version, without training."""
    run = Run(dataset.home.location / "runs" / f"on-{dataset.version}")
    run.save_record(RunRecord(dataset.name, dataset.version, TrainSettings(TINY_MODEL), None, 1, "cpu"))
    return run


def test_gc_keeps_the_newest_the_latest_and_what_runs_need(corpus, store, monkeypatch):
    old, trained, training, newest = build_versions(corpus, store, 4)
    run = create_run(trained)
    with (create_run(training).location / LOCK_FILE).lock():
        before = list_files(store)
        dry_run = run_gc(store, "--keep", 1, "--dry-run")
        assert (dry_run["versions"], list_files(store)) == ([old.address], before)
        assert run_gc(store, "--keep", 1) == dry_run | {"dry_run": False}
        assert dry_run["bytes"] > 0
        assert [dataset.verify() for dataset in (trained, training, newest)] == [[]] * 3
        assert run_gc(f"{store}/corpus", "--keep", 1, "--runs")["runs"] == [str(run)]
    assert DatasetFolder.of(f"{store}/corpus").versions() == [training.version, newest.version]
    assert list_files(f"{store}/corpus/files") == {
        file.path[6:] for dataset in (training, newest) for file in dataset.manifest.files
    }

    done, run_unit = [], LocalCache.run
    monkeypatch.setattr(LocalCache, "run", lambda self, unit: done.append(unit.label) or run_unit(self, unit))
    corpus.build(documents(range(8)), documents([91]), store=store)
    assert [label for label in done if label == "train.jsonl"] == []
    assert "test.jsonl" in done


def test_gc_keeps_an_old_version_that_was_promoted(corpus, store):
    old, *_ = build_versions(corpus, store, 3)
    invoke_cli("promote", old.address)
    run_gc(store, "--keep", 1)
    assert goldline.open(f"{store}/corpus").version == old.version
    assert old.verify() == []


def test_gc_leaves_a_build_in_progress_alone(corpus, store, monkeypatch):
    build_versions(corpus, store, 2)
    place, results = publish._collect_files, []

    def with_gc_in_between(*arguments):
        files = place(*arguments)
        results.append(run_gc(store, "--keep", 1))
        return files

    monkeypatch.setattr(publish, "_collect_files", with_gc_in_between)
    assert corpus.build(documents(range(5)), documents([90]), store=store).verify() == []
    assert (results[0]["files"], set(results[0]["spared"].values())) == (0, {"a build is in progress"})


def test_gc_removes_what_a_killed_upload_left(corpus, s3):
    dataset = corpus.build(documents(range(3)), store=s3.store)
    s3.put(orphan := f"{s3.store}/corpus/files/rows-train-0.parquet", b"")
    s3.client.create_multipart_upload(**s3.named(f"{s3.store}/corpus/files/tokens-train-0.npy"))
    assert [run_gc(s3.store)["uploads"] for _ in range(2)] == [1, 0]
    assert (s3.listed(orphan), dataset.verify()) == ([], [])


def test_gc_touches_nothing_in_a_folder_that_is_not_a_store(tmp_path):
    for name in ("project/files/thesis.txt", "project/versions/notes.json", ".cache/pip/wheel"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("mine")
    for folder in (tmp_path, tmp_path / "project"):
        with pytest.raises(goldline.InputError, match="no dataset here"):
            run_gc(folder)
    assert len(list_files(tmp_path)) == 3


def test_gc_leaves_another_programs_cache_alone(corpus, tmp_path):
    invoke_cli("copy", corpus.build(documents([1])).address, tmp_path)
    (tmp_path / ".cache/pip").mkdir(parents=True)
    (tmp_path / ".cache/pip/wheel").write_text("mine")
    assert run_gc(tmp_path / "corpus")["files"] == 0


def test_a_gc_whose_lock_has_expired_removes_nothing(corpus, s3, monkeypatch):
    old, _ = build_versions(corpus, s3.store, 2)
    plan_cache, now = gc._plan_cache, time.time

    def plan_and_then_stall(*arguments):
        plan_cache(*arguments)
        monkeypatch.setattr(time, "time", lambda: now() + 60)

    monkeypatch.setattr(gc, "_plan_cache", plan_and_then_stall)
    with pytest.raises(OSError, match="may be stale"):
        run_gc(s3.store, "--keep", 1)
    assert goldline.open(old.address).verify() == []


def test_copy_does_not_undo_a_rollback_in_the_target(corpus, tmp_path):
    first, second = build_versions(corpus, str(tmp_path / "source"), 2)
    for dataset in (first, second):
        invoke_cli("copy", dataset.address, tmp_path / "target")
    invoke_cli("promote", f"{tmp_path}/target/corpus@{first.version}")
    invoke_cli("copy", second.address, tmp_path / "target")
    assert goldline.open(tmp_path / "target/corpus").version == first.version


def test_copy_sends_what_is_missing_and_the_copy_does_not_need_the_original(corpus, store, tmp_path):
    first, second = build_versions(corpus, str(tmp_path / "source"), 2)
    counts = [
        json.loads(invoke_cli("copy", dataset.address, store, "--json"))["sent"] for dataset in (first, second, second)
    ]
    assert counts == [len({file.path for file in first.manifest.files}), 3, 0]
    rows = second.rows("train")
    shutil.rmtree(tmp_path / "source")
    invoke_cli("copy", f"{store}/corpus", tmp_path / "back")
    back = goldline.open(tmp_path / "back/corpus")
    assert (back.version, back.verify(), back.rows("train")) == (second.version, [], rows)
