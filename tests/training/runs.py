"""What the training tests share."""

import torch

from goldline.progress import SILENT
from goldline.schemas.train import TrainSettings
from goldline.training import steps
from goldline.training.distributed import Distributed
from goldline.training.loop import OBJECTIVES
from goldline.training.models.loading import save_model, starting_model
from tests.shop import TINY

SETTINGS = TrainSettings(TINY | {"attention_dropout": 0.1}, steps=9, batch_size=3, checkpoint_every=2, device="cpu")


def weights(run):
    return (run.model / "model.safetensors").read_bytes()


def saved_model(dataset, folder, **fields):
    """Random weights in a folder, to stand for a pretrained model."""
    model = starting_model(TrainSettings(TINY | {"initializer_range": 0.2} | fields), dataset).model
    save_model(model, dataset, folder)
    return model.eval()


def first_step(model, dataset, settings):
    """The first batch, its loss and its gradient, with no dropout."""
    settings, team = settings.for_data(dataset.manifest.kind, dataset.manifest.layout), Distributed(model.device)
    objective = OBJECTIVES[settings.objective](model, dataset, settings, team, SILENT)
    batch = next(objective.batches(0))
    model.zero_grad()
    loss = steps.mean_metrics(objective.scorer.eval(), steps.to_device(batch, team.device), team)["loss"]
    return batch, loss.cpu(), torch.cat([one.grad.flatten().cpu() for one in model.parameters() if one.requires_grad])
