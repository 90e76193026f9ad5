"""Goldline from Python."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from goldline.progress import SILENT
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset


def build(
    recipe: str | Path | Mapping[str, object],
    *,
    store: str | Path | None = None,
    workers: int | None = None,
    retrain_tokenizer: bool = False,
) -> Dataset:
    """Build and publish a recipe's dataset on this machine, without Prefect.

    `recipe` is a YAML file, or the same content as a mapping. The version is the one that the command gives.
    """
    from goldline.tasks import build as stages
    from goldline.tasks import plan

    planned = plan.make_plan(recipe, store, workers, retrain_tokenizer, ray="off")
    dataset = stages.current(planned, SILENT) or stages.build_without_prefect(planned, SILENT)
    if hold := planned.folder.holds().get(dataset.version):
        warnings.warn(f"{dataset.address} is not the latest version. {hold.why}", stacklevel=2)
    return dataset


def open(dataset: str | Path) -> Dataset:
    """Open `STORE/NAME`, which is the latest version, or `STORE/NAME@VERSION`."""
    return Dataset.open(dataset)


def predict(
    run: str | Path,
    records: str | Path | Iterable[Mapping[str, object]],
    *,
    batch_size: int = EvaluateSettings.batch_size,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """What `goldline predict --json` gives for these records, or for a file of them. The model is loaded each time."""
    from goldline.commands.predict import predict
    from goldline.store.runs import Run

    asked = Path(records) if isinstance(records, str | Path) else list(records)
    return predict(Run.open(run), asked, None, EvaluateSettings(batch_size=batch_size), SILENT, device)


def prompt_dataset(dataset: Dataset, split: str = "train") -> Any:
    """A split's questions as a `datasets.Dataset` that TRL's GRPOTrainer takes, with `SqlReward` as its reward."""
    import datasets

    from goldline.loaders.prompts import prompt_table

    return datasets.Dataset(prompt_table(dataset, split), fingerprint=f"{dataset.version}-{split}-prompts")


def load_model_and_tokenizer(
    model_name: str, *, revision: str | None = None, torch_dtype: object = None
) -> tuple[Any, Any]:
    """A causal language model and its tokenizer, from the Hub or a folder. RuntimeError if either won't load."""
    from goldline.training.models import loading as model_loading

    return model_loading.load_model_and_tokenizer(model_name, revision, torch_dtype)
