"""Training with LoRA and QLoRA."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from goldline import InputError
from goldline.schemas.train import LoraSettings
from goldline.training.loop import train
from goldline.training.models.loading import load_final_model
from tests.training.runs import SETTINGS, first_step, save_random_model


@pytest.mark.parametrize("nf4", [False, True])
def test_only_adapters_are_trained_and_saved_and_the_final_model_is_what_was_trained(datasets, tmp_path, nf4):
    dataset = datasets["pretrain"]
    base = save_random_model(dataset, tmp_path / "base", hidden_size=64)
    settings = replace(SETTINGS, model=str(tmp_path / "base"), lora=LoraSettings(4, nf4=nf4), learning_rate=0.02)
    run = train(dataset, replace(settings, activation_checkpointing=True))
    saved = load_file(run.checkpoints / "step-00000009/weights.safetensors")
    assert all(".lora_" in name for name in saved)
    assert run.record.parameters == sum(tensor.numel() for tensor in saved.values()) == 7 * 4 * (64 + 64)
    assert len(load_file(run.path / "adapter/adapter_model.safetensors")) == len(saved)

    # New adapters change nothing, so only quantization can make the first loss differ from the base model's.
    base_loss = first_step(base, dataset, settings).loss.item()
    assert (run.metrics()[0].loss == pytest.approx(base_loss, 1e-5)) != nf4

    final = load_final_model(run)
    assert first_step(final, dataset, settings).loss < base_loss - 0.1
    inputs, targets = map(torch.from_numpy, next(iter(dataset.loader("validation", batch_size=64))))
    loss = torch.nn.functional.cross_entropy(final(inputs).logits.flatten(0, 1), targets.flatten())
    assert loss.item() == pytest.approx(run.record.validation_loss, 1e-3)


def test_a_target_that_names_no_layer_is_an_error(dataset, tmp_path):
    save_random_model(dataset, tmp_path / "base")
    with pytest.raises(InputError, match=r'no "query". It has: down_proj'):
        train(dataset, replace(SETTINGS, model=str(tmp_path / "base"), lora=LoraSettings(targets=["q_proj", "query"])))
