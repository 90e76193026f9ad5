"""Checkpoints resume even if they hold weights that a new run would freeze, or adapters that it would leave out."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from goldline.progress import LogProgress
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.training.loop import train
from goldline.training.models import loading, lora
from tests.training.models.families import save_family


@pytest.mark.parametrize(
    ("family", "lora_settings", "extra_layer"),
    [
        ("gemma3", None, "vision_tower"),
        ("gemma3", LoraSettings(2), "vision_tower"),
        ("granitemoehybrid", LoraSettings(2), "mamba.out_proj"),
        ("granitemoehybrid", LoraSettings(2, targets=("q_proj", "out_proj")), "mamba.out_proj"),
    ],
)
def test_a_checkpoint_with_every_layer_trainable_resumes_twice_to_the_same_weights(
    chats, tmp_path, monkeypatch, family, lora_settings, extra_layer
):
    save_family(family, chats, tmp_path / "start")
    settings = TrainSettings(str(tmp_path / "start"), steps=3, batch_size=2, learning_rate=0.01, device="cpu")
    settings = replace(settings, lora=lora_settings, checkpoint_every=1, keep_checkpoints=3)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(loading, "freeze_other_modalities", lambda model: None)
        earlier_release.setattr(lora, "_find_unsuitable_modules", lambda model: set())
        run = train(chats, settings)
    assert any(extra_layer in name for name in load_file(run.checkpoints / "step-00000001/weights.safetensors"))
    expected = load_file(shutil.copy(run.model / "model.safetensors", tmp_path))

    loading.check_model(settings, 128)
    for step in (1, 2):  # The second checkpoint is then one that the resumed run has written.
        for folder in (run.model, *sorted(run.checkpoints.iterdir())[step:]):
            shutil.rmtree(folder)
        messages = []
        train(chats, settings, LogProgress(messages.append))
        assert f"Resuming from step {step} of 3." in messages
        torch.testing.assert_close(load_file(run.model / "model.safetensors"), expected, atol=0, rtol=0)
