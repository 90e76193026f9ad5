from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from goldline.training.models import attention
from goldline.training.models.loading import starting_model
from goldline.training.objectives import next_token, sft
from goldline.training.steps import learning_rate
from tests.shop import TINY
from tests.training.runs import SETTINGS, first_step

MODELS = {
    "llama": {},
    "gpt2": {"model_type": "gpt2"},
    "capped": {
        "model_type": "gemma2",
        "head_dim": 16,
        "num_key_value_heads": 2,
        "final_logit_softcapping": 2.0,
        "attn_logit_softcapping": None,
    },
}


def by_transformers(model, **batch):
    loss = model.eval()(**batch).loss
    return loss.detach(), torch.cat([one.flatten() for one in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("shape", MODELS)
@pytest.mark.parametrize(("pack", "most_tokens"), [(False, 1), (False, 10**5), (True, 1), (True, 10**5)])
def test_sft_has_the_loss_and_gradient_of_transformers_however_it_is_packed_or_parted(
    dataset, monkeypatch, shape, pack, most_tokens
):
    monkeypatch.setitem(next_token.CHUNK_ROWS, "cpu", 16)
    settings = replace(
        SETTINGS,
        model=TINY | MODELS[shape] | {"initializer_range": 0.2},
        batch_size=7,
        pack=pack,
        micro_batch_tokens=most_tokens,
    )
    model = starting_model(settings, dataset).model
    padded = {name: torch.from_numpy(array) for name, array in dataset.loader("train").collate(np.arange(7)).items()}
    batch, *found = first_step(model, dataset, settings)
    assert (sum(len(one["inputs"]) for one in batch.passes) < 7) == pack
    torch.testing.assert_close(tuple(found), by_transformers(model, **padded), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("most_tokens", "passes"), [(32, 3), (10**5, 1)])
def test_pretrain_has_the_loss_and_gradient_of_transformers_on_the_loaders_blocks(datasets, most_tokens, passes):
    dataset, settings = datasets["pretrain"], replace(SETTINGS, batch_size=5, micro_batch_tokens=most_tokens)
    model = starting_model(settings, dataset).model
    x, y = next(iter(dataset.loader("train", batch_size=5)))
    ids = torch.from_numpy(np.hstack([x, y[:, -1:]]))
    batch, *found = first_step(model, dataset, settings)
    assert len(batch.passes) == passes
    torch.testing.assert_close(tuple(found), by_transformers(model, input_ids=ids, labels=ids))


@pytest.mark.parametrize(
    "fields",
    [
        {"model_type": "mamba", "vocab_size": 500},
        {"model_type": "mistral", "sliding_window": 8, "num_key_value_heads": 2},
    ],
)
def test_a_model_that_a_mask_would_change_is_not_packed(dataset, fields):
    assert not attention.keeps_examples_apart(starting_model(replace(SETTINGS, model=TINY | fields), dataset).model, 64)


def test_a_compiled_model_is_one_graph_with_causal_attention_and_no_mask(datasets, monkeypatch):
    dataset, graphs = datasets["pretrain"], []
    model = starting_model(SETTINGS, dataset).model
    _, *expected = first_step(model, dataset, SETTINGS)
    monkeypatch.setattr(
        torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    _, *found = first_step(model, dataset, replace(SETTINGS, compile=True))
    torch.testing.assert_close(found, expected)
    decoder, _ = graphs
    (call,) = (node for node in decoder.graph.nodes if "scaled_dot_product" in str(node.target))
    assert (call.kwargs["attn_mask"], call.kwargs["is_causal"]) == (None, True)


def test_each_row_goes_where_it_leaves_the_least_room():
    assert sft.best_fit(np.array([2, 10, 6, 7, 3, 4]), 10) == [[1], [3, 4], [2, 5], [0]]


@pytest.mark.parametrize(("decay", "later"), [("cosine", [0.8682, 0.1]), ("linear", [0.775, 0.1]), ("none", [1, 1])])
def test_the_rate_rises_and_then_falls_to_a_tenth(decay, later):
    settings = replace(SETTINGS, steps=10, warmup=0.2, decay=decay, learning_rate=1.0)
    assert [learning_rate(step, settings) for step in (1, 2, 4, 10)] == pytest.approx([0.5, 1, *later], abs=1e-4)
