"""Evaluation on a GPU holds the model in bfloat16."""

from dataclasses import replace

import pytest
import torch

from benchmarks.gpu.imitation import imitate_gpu
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.training.evaluation import text
from goldline.training.evaluation.evaluate import evaluate, load_run_model
from goldline.training.loop import train
from tests.corpus import documents
from tests.shop import TINY_MODEL


def test_both_models_are_scored_in_bfloat16_and_get_nearly_the_scores_of_float32(corpus, monkeypatch):
    dataset = corpus.build(documents(range(9)), documents([90]))
    run = train(dataset, TrainSettings(TINY_MODEL, steps=5, context=16, learning_rate=0.01, device="cpu"))
    settings, dtypes, token_losses = EvaluateSettings(), [], text.TokenLosses
    monkeypatch.setattr(text, "TokenLosses", lambda model: dtypes.append(model.dtype) or token_losses(model))
    expected = evaluate(run, settings, device="cpu")
    with imitate_gpu():
        # Another number of prompts makes it a new evaluation, instead of reading the stored one.
        actual = evaluate(run, replace(settings, prompts=1), device="cpu")
        dtypes.append(load_run_model(run).dtype)
    assert dtypes == [torch.float32] * 2 + [torch.bfloat16] * 3
    assert [actual.before.loss, actual.after.loss] == pytest.approx([expected.before.loss, expected.after.loss], 0.002)
