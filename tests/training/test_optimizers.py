"""Muon: which weights it gets, that it is torch's own, and that its runs resume."""

import copy
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from goldline import InputError
from goldline.schemas.train import LoraSettings, TrainSettings
from goldline.training.loop import train
from goldline.training.optimizers import find_hidden_matrices, make_optimizer
from tests.shop import TINY_MODEL
from tests.training.runs import SETTINGS, save_random_model, weights

MUON = replace(SETTINGS, optimizer="muon", steps=4)


def make_model(model_type, **fields):
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, vocab_size=50, **TINY_MODEL, **fields))


@pytest.mark.parametrize(
    ("model_type", "fields", "expected"),
    [
        ("qwen2", {"num_key_value_heads": 1}, "q_proj k_proj v_proj o_proj gate_proj up_proj down_proj"),
        ("gpt2", {}, "c_attn c_proj c_fc c_proj"),
        ("mixtral", {"num_key_value_heads": 1}, "q_proj k_proj v_proj o_proj gate_up_proj down_proj"),
    ],
)
def test_muon_gets_the_matrices_of_the_blocks_but_no_embedding_head_bias_or_router(model_type, fields, expected):
    model = make_model(model_type, **fields)
    names = {weight: name.removesuffix(".weight").rpartition(".")[2] for name, weight in model.named_parameters()}
    assert [names[weight] for weight in find_hidden_matrices(model)] == expected.split()


def test_the_steps_equal_those_of_torchs_muon_and_adamw_side_by_side():
    model = make_model("llama")
    reference = copy.deepcopy(model)
    optimizer = make_optimizer(model, TrainSettings(TINY_MODEL, optimizer="muon", weight_decay=0.1))
    named = dict(reference.named_parameters())
    matrices = [weight for name, weight in named.items() if "_proj" in name]
    norms = [weight for name, weight in named.items() if "norm" in name]
    reference_optimizers = [
        torch.optim.Muon(matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([named["model.embed_tokens.weight"], named["lm_head.weight"]], 0, (0.9, 0.95), 1e-8, 0.1),
        torch.optim.AdamW(norms, betas=(0.9, 0.95), weight_decay=0),
    ]
    for rate in (0.01, 0.03, 0.02):
        for weight, reference_weight in zip(model.parameters(), reference.parameters(), strict=True):
            weight.grad = torch.randn_like(weight)
            reference_weight.grad = weight.grad.clone()
        for stepped in (optimizer, *reference_optimizers):
            for group in stepped.param_groups:
                group["lr"] = rate
            stepped.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_each_expert_is_updated_as_a_matrix_of_its_own():
    model = make_model("mixtral", num_key_value_heads=1)
    experts = model.model.layers[0].mlp.experts.down_proj
    experts.grad = torch.randn_like(experts)
    last = torch.nn.Parameter(experts[-1].detach().clone())
    last.grad = experts.grad[-1].clone()
    optimizer = make_optimizer(model, MUON)
    optimizer.param_groups[0]["lr"] = 0.1
    optimizer.step()
    torch.optim.Muon([last], 0.1, MUON.weight_decay, adjust_lr_fn="match_rms_adamw").step()
    assert experts[-1].equal(last)


@pytest.mark.parametrize("lora", [None, LoraSettings(2)])
def test_a_muon_run_resumes_exactly_and_differs_from_adamws(lora, dataset, tmp_path):
    save_random_model(dataset, tmp_path / "base")
    settings = replace(MUON, model=str(tmp_path / "base"), lora=lora)
    run = train(dataset, settings)
    expected = weights(run)
    shutil.rmtree(run.model)
    shutil.rmtree(run.checkpoints / "step-00000004")
    resumed_steps = []
    assert weights(train(dataset, settings, on_step=resumed_steps.append)) == expected
    assert [metrics.step for metrics in resumed_steps] == [3, 4]

    adamw = replace(settings, optimizer="adamw")
    assert weights(train(dataset, adamw)) != expected
    with pytest.raises(InputError, match=r"holds the state of muon, and `train\.optimizer` is adamw"):
        train(dataset, replace(adamw, steps=6), resume_from=run)


def test_only_a_known_optimizer_is_taken_and_the_default_is_no_part_of_a_runs_identity():
    assert MUON.identity_fields().keys() - SETTINGS.identity_fields().keys() == {"optimizer"}
    with pytest.raises(InputError, match="muon"):
        replace(SETTINGS, optimizer="sgd")
