"""Muon updates sharded matrices as it does whole ones."""

import shutil
from dataclasses import replace

import pytest
import torch

from benchmarks.synthetic import write_synthetic_dataset
from goldline.training.loop import train
from goldline.training.models.loading import load_starting_model
from tests.training.parallel.runs import PLAIN, sharded, take_result

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fork_workers")]


def test_sharded_muon_matches_one_process_and_resumes_exactly(tmp_path):
    """Fourteen matrices leave one of three ranks without a matrix in the last round."""
    dataset = write_synthetic_dataset(tmp_path / "data", "pretrain", 16, 7)
    settings = replace(PLAIN, optimizer="muon")
    start = load_starting_model(settings, dataset).model.state_dict()
    expected = take_result(train(dataset, settings)).weights

    run = train(dataset, sharded(settings, 3))
    stopped = shutil.copytree(run.path, tmp_path / "stopped", ignore=shutil.ignore_patterns("model", "step-00000004"))
    actual = take_result(run).weights
    for name, weight in actual.items():  # Muon orthogonalizes in bfloat16, which magnifies the gradient's rounding.
        assert (weight - expected[name]).norm() < 0.05 * (expected[name] - start[name]).norm(), name

    shutil.copytree(stopped, run.path)
    resumed_steps = []
    resumed = take_result(train(dataset, sharded(settings, 3), on_step=resumed_steps.append)).weights
    assert [metrics.step for metrics in resumed_steps] == [3, 4]
    torch.testing.assert_close(resumed, actual, atol=0, rtol=0)
