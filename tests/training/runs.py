"""Settings and helper functions that the training tests share."""

from typing import NamedTuple

import torch

from goldline.progress import SILENT
from goldline.schemas.train import TrainSettings
from goldline.training import steps
from goldline.training.distributed import Distributed
from goldline.training.loop import make_objective
from goldline.training.models.loading import load_starting_model
from goldline.training.models.saving import save_model
from goldline.training.objectives.protocol import Batch
from tests.shop import TINY_MODEL

SETTINGS = TrainSettings(
    TINY_MODEL | {"attention_dropout": 0.1}, steps=9, batch_size=3, checkpoint_every=2, device="cpu"
)


class FirstStep(NamedTuple):
    batch: Batch
    loss: torch.Tensor
    gradient: torch.Tensor
    """The gradients of all trainable parameters, as one vector."""


def weights(run):
    """Return the bytes of the run's final weights file."""
    return (run.model / "model.safetensors").read_bytes()


def save_random_model(dataset, folder, **fields):
    """Save a tiny model with random weights, for a test to use as a pretrained one, and return it."""
    model = load_starting_model(TrainSettings(TINY_MODEL | {"initializer_range": 0.2} | fields), dataset).model
    save_model(model, dataset, folder)
    return model.eval()


def first_step(model, dataset, settings):
    """Compute the loss and the gradient on the objective's first batch, without dropout and without an update."""
    settings = settings.resolve_for_dataset(dataset.manifest.kind, dataset.manifest.layout)
    distributed = Distributed(model.device)
    objective = make_objective(model, dataset, settings, distributed, SILENT)
    batch = next(objective.batches(0))
    model.zero_grad()
    loss = steps.accumulate_metrics(objective.loss_module.eval(), steps.to_tensors(batch, model.device), distributed)[
        "loss"
    ]
    gradients = [parameter.grad.flatten().cpu() for parameter in model.parameters() if parameter.requires_grad]
    return FirstStep(batch, loss.cpu(), torch.cat(gradients))
