"""Getting a starting model ready to train."""

import pytest
import torch

from goldline.schemas.train import TrainSettings
from goldline.training.models.empty import build_empty_model
from goldline.training.preparation import configure_model
from tests.shop import TINY_MODEL


@pytest.mark.filterwarnings("error")
def test_activation_checkpointing_is_turned_on_without_a_warning():
    settings = TrainSettings(TINY_MODEL, activation_checkpointing=True)
    model = build_empty_model(settings, context=16, vocab_size=32)
    configure_model(model, settings, None, torch.device("cpu"))
    assert model.model.layers[0].gradient_checkpointing
