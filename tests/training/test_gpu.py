"""Where only the training libraries are installed, GOLDLINE_GPU_DATASET names a copy of the example's dataset."""

import os
import shutil
from dataclasses import replace

import pytest
import torch

import goldline
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation.evaluate import evaluate
from goldline.training.loop import train
from goldline.training.models.loading import starting_model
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
    models = (starting_model(SETTINGS, dataset).model.to(device) for device in ("cpu", "cuda"))
    _, losses, gradients = zip(*(first_step(model, dataset, SETTINGS) for model in models), strict=True)
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.01)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_auto_trains_on_cuda_resumes_and_scores_as_the_cpu_does(dataset):
    run = train(dataset, SETTINGS)
    assert run.record.device.startswith("cuda")
    unbroken = run.metrics()[500].loss
    for last in (run.model, run.checkpoints / "step-00000600"):
        shutil.rmtree(last)
    assert train(dataset, SETTINGS).metrics()[500].loss == pytest.approx(unbroken, rel=0.01)
    scoring = EvaluateSettings(max_new_tokens=64)
    on_gpu = evaluate(run, scoring).after.audited
    on_cpu = evaluate(run, replace(scoring, max_new_tokens=65), device="cpu").after.audited
    assert on_gpu.accuracy > 0.3
    assert abs(on_gpu.correct - on_cpu.correct) <= 3
