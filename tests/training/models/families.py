"""Tiny configurations of real model families, saved by transformers itself as pretrained models."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = SIZES | {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
EXPERTS = LLAMA | {"num_experts_per_tok": 2, "output_router_logits": True, "router_aux_loss_coef": 0.5}
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 16}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
VISION = {**SIZES, "intermediate_size": 32, "image_size": 8, "patch_size": 4}

PACKED_FAMILIES = {
    "llama": LLAMA,
    "qwen2": LLAMA,
    "qwen3": LLAMA,
    "phi3": LLAMA,
    "olmo2": LLAMA,
    "cohere": LLAMA,
    "gpt2": SIZES,
    "gpt_neox": SIZES | {"intermediate_size": 32},
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 16},
    "phimoe": EXPERTS | {"num_local_experts": 4, "router_jitter_noise": 0.0},
    "granitemoe": EXPERTS | {"num_local_experts": 4, "logits_scaling": 2.0},
}
"""The fields of each family in which a mask keeps packed rows apart."""
UNPACKED_FAMILIES = {
    "mistral": LLAMA | {"sliding_window": 8},
    "gemma2": LLAMA | WINDOW,
    "gemma3": {"text_config": LLAMA | WINDOW, "vision_config": VISION, "mm_tokens_per_image": 4},
    "gemma3n_text": {
        **LLAMA,
        **WINDOW,
        "intermediate_size": [32, 48],
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 1000,
        "laurel_rank": 4,
        "num_kv_shared_layers": 0,
        "activation_sparsity_pattern": [0.0, 0.0],
    },
    "gpt_oss": EXPERTS | WINDOW | {"num_local_experts": 4},
    "gpt_neo": SIZES | {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "bloom": SIZES,
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "falcon_h1": LLAMA | MAMBA | {"num_hidden_layers": 1, "mamba_d_ssm": 64},
    "granitemoehybrid": EXPERTS
    | MAMBA
    | {"num_local_experts": 4, "shared_intermediate_size": 16, "layer_types": ["mamba", "attention"]},
    "lfm2": LLAMA | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "qwen3_5_text": LLAMA | LINEAR_ATTENTION,
}
"""The fields of each family that has a short window, a recurrent layer, or a position bias that ignores a mask."""
FAMILIES = PACKED_FAMILIES | UNPACKED_FAMILIES


def save_family(model_type, dataset, folder, **changes):
    """Save a model of the family with random weights and the dataset's tokenizer, and return it."""
    fields = FAMILIES[model_type] | changes
    text_fields = {
        "vocab_size": dataset.manifest.tokenizer.vocab_size,
        "initializer_range": 0.1,
        **dict.fromkeys(("attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    }
    if "text_config" in fields:
        fields["text_config"] = fields["text_config"] | text_fields
    else:
        fields |= text_fields
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **fields))
    model.save_pretrained(folder)
    dataset.save_tokenizer(folder)
    return model.eval()
