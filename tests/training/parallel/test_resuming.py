"""Sharded checkpoints resume on any number of processes, and count only once every shard is stored."""

import shutil
import threading
from dataclasses import replace

import pytest
import torch

import goldline
from benchmarks.synthetic import write_synthetic_dataset
from goldline.errors import TransientError
from goldline.locations.bucket import Bucket
from goldline.progress import LogProgress
from goldline.store.runs import Run
from goldline.training.loop import train
from tests.corpus import documents
from tests.training.parallel.runs import (
    PLAIN,
    assert_close,
    before_step,
    kill_rank_1_at_step_4,
    sharded,
    take_result,
)

pytestmark = pytest.mark.slow


def resume(dataset, settings, step):
    messages = []
    run = train(dataset, settings, LogProgress(messages.append))
    assert f"Resuming from step {step} of {settings.steps}." in messages
    return run


def test_a_killed_run_resumes_exactly_and_on_other_numbers_of_processes(fork_workers, tmp_path):
    dataset = write_synthetic_dataset(tmp_path / "data", "dpo", 16, 7)
    settings = replace(PLAIN, objective="dpo")
    expected = take_result(train(dataset, sharded(settings)))

    fork_workers(kill_rank_1_at_step_4)
    with pytest.raises(TransientError, match="rank 1 was killed"):
        train(dataset, sharded(settings))
    fork_workers(None)
    run = Run.of(dataset, settings)
    killed = shutil.copytree(run.path, tmp_path / "killed")
    assert {path.suffix for path in run.checkpoints.glob("*/*")} == {".json", ".safetensors"}

    actual = take_result(resume(dataset, sharded(settings), step=2))
    assert actual.metrics == expected.metrics
    torch.testing.assert_close(actual.weights, expected.weights, atol=0, rtol=0)
    for other in (settings, sharded(settings, 3), replace(settings, processes=2, distributed="ddp")):
        shutil.copytree(killed, run.path)
        assert_close(take_result(resume(dataset, other, step=2)), expected)


def test_sharded_processes_resume_a_plain_checkpoint_after_skipping_a_damaged_shard(fork_workers, tmp_path):
    dataset = write_synthetic_dataset(tmp_path / "data", "pretrain", 16, 7)
    run = train(dataset, PLAIN)
    plain_checkpoint = shutil.copytree(run.checkpoints / "step-00000002", tmp_path / "plain")
    expected = take_result(run)

    shutil.rmtree(train(dataset, sharded(PLAIN)).model)
    shutil.rmtree(run.checkpoints / "step-00000002")
    plain_checkpoint.rename(run.checkpoints / "step-00000002")
    (run.checkpoints / "step-00000004/optimizer-00001.safetensors").write_bytes(b"cut")
    assert_close(take_result(resume(dataset, sharded(PLAIN), step=2)), expected)


def delay_one_upload_and_fail_the_next(rank):
    """Rank 1's shard of step 2 goes up only once training has reached step 4, and its shard of step 4 never does."""
    if rank == 0:
        return
    reached_step_4 = threading.Event()
    before_step(4, lambda trainer: reached_step_4.set())
    upload = Bucket.upload

    def faulty_upload(location, path):
        if location.parent.name == "step-00000004":
            raise TransientError("The connection was lost.")
        assert reached_step_4.wait(30), "training waited for the upload"
        upload(location, path)

    Bucket.upload = faulty_upload


def test_training_goes_on_during_an_upload_and_a_failed_one_is_reported_and_not_counted(fork_workers, corpus, s3):
    recipe = corpus.recipe(documents(range(9)), documents([90]), tokenizer={"train": 300, "context": 16})
    expected = take_result(train(goldline.build(recipe), PLAIN))
    dataset = goldline.build(recipe, store=s3.store)

    fork_workers(delay_one_upload_and_fail_the_next)
    messages = []
    run = train(dataset, sharded(PLAIN), LogProgress(messages.append))
    assert any("step 4 could not be uploaded" in line and "connection was lost" in line for line in messages)
    stored = [entry.key for entry in (run.location / "checkpoints").list_files()]
    assert "step-00000004/weights-00000.safetensors" in stored
    assert [key for key in stored if key.endswith("checksums.json")] == ["step-00000002/checksums.json"]

    fork_workers(None)
    run.location.remove(f"model/{entry.key}" for entry in (run.location / "model").list_files())
    shutil.rmtree(run.path)
    assert_close(take_result(resume(dataset, sharded(PLAIN), step=2)), expected)
