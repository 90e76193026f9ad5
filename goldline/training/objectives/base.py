"""The constructor that the built-in objectives share."""

from abc import ABC, abstractmethod

from transformers import PreTrainedModel

from goldline.progress import SILENT, Progress
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training.devices import micro_batch_token_limit
from goldline.training.distributed import Distributed
from goldline.training.objectives.protocol import Objective


class BaseObjective(Objective, ABC):
    """Keeps the arguments that every objective gets. A subclass defines `_setup`, `batches` and `validation`."""

    on_policy = False

    def __init__(
        self,
        model: PreTrainedModel,
        dataset: Dataset,
        settings: TrainSettings,
        distributed: Distributed,
        progress: Progress = SILENT,
    ) -> None:
        self._dataset = dataset
        self._settings = settings
        self._distributed = distributed
        self._progress = progress
        self._max_tokens = micro_batch_token_limit(settings, distributed.device)
        self._setup(model)

    @abstractmethod
    def _setup(self, model: PreTrainedModel) -> None:
        """Set `loss_module`, and prepare whatever the batches need."""
