"""Tiny models with random weights, large enough in scale that attending to the wrong tokens changes the logits."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.training.models.families import FAMILIES, LLAMA

FIELDS = FAMILIES | {
    "recurrent_gemma": LLAMA | {"lru_width": 32, "block_types": ["recurrent", "attention"]},
    "rwkv": {"hidden_size": 16, "num_hidden_layers": 2, "attention_hidden_size": 16, "intermediate_size": 16},
    "openai-gpt": {"n_embd": 16, "n_layer": 1, "n_head": 2},
}


def make_model(family, device="cpu", **changes):
    no_dropout = dict.fromkeys(("attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    no_special_ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    fields = FIELDS[family] | no_dropout | no_special_ids | {"vocab_size": 300, "initializer_range": 0.15} | changes
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **fields)).to(device).eval()


def relative_error(actual, expected):
    return float((actual.cpu().float() - expected.cpu()).norm() / expected.norm())
