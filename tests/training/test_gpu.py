"""Training on CUDA, compared with the CPU.

A machine with only the training libraries can't build a dataset. There, set GOLDLINE_GPU_DATASET to a copy of the
library example's dataset.
"""

import math
import os
import shutil
from dataclasses import replace

import pytest
import torch

import goldline
from benchmarks.synthetic import write_synthetic_dataset
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from goldline.training.models.loading import load_starting_model
from tests.conftest import ROOT
from tests.training.runs import first_step

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

MODEL = {"hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2, "intermediate_size": 512}
SETTINGS = TrainSettings(MODEL, steps=600, batch_size=16, learning_rate=0.002, checkpoint_every=500)


@pytest.fixture
def dataset(tmp_path):
    if copied := os.environ.get("GOLDLINE_GPU_DATASET"):
        return goldline.open(shutil.copytree(copied, tmp_path / "copy", ignore=shutil.ignore_patterns("runs")))
    return goldline.build(ROOT / "examples" / "library" / "recipe.yaml", store=tmp_path)


def test_loss_and_gradient_agree_with_the_cpu(dataset):
    on_cpu = first_step(load_starting_model(SETTINGS, dataset).model, dataset, SETTINGS)
    on_gpu = first_step(load_starting_model(SETTINGS, dataset).model.to("cuda"), dataset, SETTINGS)
    assert on_gpu.loss.item() == pytest.approx(on_cpu.loss.item(), rel=0.01)
    assert torch.cosine_similarity(on_cpu.gradient, on_gpu.gradient, dim=0) > 0.999


def test_dpo_has_the_gradient_that_it_has_on_the_cpu_and_raises_the_margin(tmp_path):
    pairs = write_synthetic_dataset(tmp_path / "pairs", "dpo", 64, 200)
    settings = TrainSettings(MODEL, objective="dpo", steps=20, learning_rate=0.001)
    on_cpu = first_step(load_starting_model(settings, pairs).model, pairs, settings)
    on_gpu = first_step(load_starting_model(settings, pairs).model.to("cuda"), pairs, settings)
    assert on_gpu.loss.item() == pytest.approx(math.log(2), rel=0.001)
    assert torch.cosine_similarity(on_cpu.gradient, on_gpu.gradient, dim=0) > 0.99
    assert train(pairs, settings).metrics()[-1].objective["margin"] > 0


def test_auto_trains_on_cuda_resumes_and_scores_as_the_cpu_does(dataset):
    run = train(dataset, SETTINGS)
    assert run.record.device.startswith("cuda")
    uninterrupted_loss = run.metrics()[500].loss
    for folder in (run.model, run.checkpoints / "step-00000600"):
        shutil.rmtree(folder)
    assert train(dataset, SETTINGS).metrics()[500].loss == pytest.approx(uninterrupted_loss, rel=0.01)
    scoring = EvaluateSettings(max_new_tokens=64)
    on_gpu = evaluate(run, scoring).after.audited
    # Another token limit makes it a new evaluation, instead of reading the stored one.
    on_cpu = evaluate(run, replace(scoring, max_new_tokens=65), device="cpu").after.audited
    assert on_gpu.accuracy > 0.3
    assert abs(on_gpu.correct - on_cpu.correct) <= 3
