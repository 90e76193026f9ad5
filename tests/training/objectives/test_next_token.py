"""SFT and pretraining, compared with the loss that transformers computes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from goldline.training.models import attention
from goldline.training.models.loading import load_starting_model
from goldline.training.objectives import next_token
from goldline.training.objectives.batching import pack_best_fit
from tests.shop import TINY_MODEL
from tests.training.runs import SETTINGS, first_step

ARCHITECTURES = {
    "llama": {},
    "gpt2": {"model_type": "gpt2"},
    "capped_logits": {
        "model_type": "gemma2",
        "head_dim": 16,
        "num_key_value_heads": 2,
        "final_logit_softcapping": 2.0,
        "attn_logit_softcapping": None,
    },
}


def compute_reference(model, **batch):
    """Return the loss and the flattened gradient that transformers itself gives."""
    loss = model.eval()(**batch).loss
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("max_tokens", [1, 10**5])
def test_sft_matches_transformers_with_any_packing_and_gradient_accumulation(
    dataset, monkeypatch, architecture, pack, max_tokens
):
    monkeypatch.setitem(next_token.CHUNK_ROWS, "cpu", 16)
    config = TINY_MODEL | ARCHITECTURES[architecture] | {"initializer_range": 0.2}
    settings = replace(SETTINGS, model=config, batch_size=7, pack=pack, micro_batch_tokens=max_tokens)
    model = load_starting_model(settings, dataset).model
    padded = {name: torch.from_numpy(array) for name, array in dataset.loader("train").collate(np.arange(7)).items()}
    batch, loss, gradient = first_step(model, dataset, settings)
    sequence_count = sum(len(micro_batch["inputs"]) for micro_batch in batch.micro_batches)
    assert (sequence_count < 7) == pack
    torch.testing.assert_close((loss, gradient), compute_reference(model, **padded), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("max_tokens", "micro_batch_count"), [(32, 3), (10**5, 1)])
def test_pretraining_matches_transformers_on_the_loaders_blocks(datasets, max_tokens, micro_batch_count):
    dataset, settings = datasets["pretrain"], replace(SETTINGS, batch_size=5, micro_batch_tokens=max_tokens)
    model = load_starting_model(settings, dataset).model
    inputs, targets = next(iter(dataset.loader("train", batch_size=5)))
    ids = torch.from_numpy(np.hstack([inputs, targets[:, -1:]]))
    batch, loss, gradient = first_step(model, dataset, settings)
    assert len(batch.micro_batches) == micro_batch_count
    torch.testing.assert_close((loss, gradient), compute_reference(model, input_ids=ids, labels=ids))


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "mamba", "vocab_size": 500},
        {"model_type": "mistral", "sliding_window": 8, "num_key_value_heads": 2},
    ],
)
def test_recurrent_and_sliding_window_models_are_not_packed(dataset, config):
    model = load_starting_model(replace(SETTINGS, model=TINY_MODEL | config), dataset).model
    assert not attention.supports_packing(model, 64)


def test_a_compiled_model_is_one_graph_with_causal_attention_and_no_mask(datasets, monkeypatch):
    dataset, graphs = datasets["pretrain"], []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    model = load_starting_model(SETTINGS, dataset).model
    _, *expected = first_step(model, dataset, SETTINGS)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    _, *actual = first_step(model, dataset, replace(SETTINGS, compile=True))
    torch.testing.assert_close(actual, expected)
    _loss_graph, decoder_graph = graphs
    (attention_call,) = (node for node in decoder_graph.graph.nodes if "scaled_dot_product" in str(node.target))
    assert (attention_call.kwargs["attn_mask"], attention_call.kwargs["is_causal"]) == (None, True)


def test_packing_puts_each_example_where_it_leaves_the_least_free_space():
    assert pack_best_fit(np.array([2, 10, 6, 7, 3, 4]), 10) == [[1], [3, 4], [2, 5], [0]]
