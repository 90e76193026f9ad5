"""Goldline from Python, without Prefect. Each function imports what it needs when it is called.

Progress messages and warnings go to the `goldline` logger.
"""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from goldline.errors import InputError
from goldline.progress import LoggingProgress
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run


def build(
    recipe: str | Path | Mapping[str, object],
    *,
    store: str | Path | None = None,
    workers: int | None = None,
    retrain_tokenizer: bool = False,
    overrides: Mapping[str, object] | None = None,
    sample: int | None = None,
) -> Dataset:
    """Build and publish a recipe's dataset on this machine. The version is the one that `goldline build` gives.

    `recipe` is a YAML file, or the same content as a mapping. `overrides` changes recipe keys for this call, as in
    `{"split.seed": 7}`. With `sample`, the recipe is only tried on about that many records, and nothing is published.
    """
    from goldline.tasks.build import build_without_prefect
    from goldline.tasks.plan import make_plan
    from goldline.tasks.release import release_if_unchanged
    from goldline.tasks.sample import plan_sample

    plan = make_plan(recipe, store, workers, retrain_tokenizer, ray="off", overrides=overrides)
    progress = LoggingProgress()
    if sample is not None:
        return build_without_prefect(plan_sample(plan, sample), progress)
    dataset = release_if_unchanged(plan, progress) or build_without_prefect(plan, progress)
    if hold := plan.folder.holds().get(dataset.version):
        warnings.warn(f"{dataset.address} is not the latest version. {hold.why}", stacklevel=2)
    return dataset


def open(dataset: str | Path) -> Dataset:
    """Open `STORE/NAME`, which is the latest version, or `STORE/NAME@VERSION`."""
    return Dataset.open(dataset)


def train(
    recipe: str | Path | Mapping[str, object],
    *,
    dataset: Dataset | str | Path | None = None,
    store: str | Path | None = None,
    overrides: Mapping[str, object] | None = None,
    resume_from: Run | str | Path | None = None,
) -> Run:
    """Train the recipe's model on a published version, or resume its training, and return the finished run.

    By default the version is the latest of the recipe's dataset. `resume_from` is another run to continue from.
    """
    from goldline.config.load import load_recipe
    from goldline.tasks import train as train_stage

    if dataset and store:
        raise InputError("`dataset` names its own store. Leave out `store`.")
    loaded = load_recipe(recipe, overrides)
    training = train_stage.plan_training(loaded, str(resume_from) if resume_from else None, score=False)
    if not isinstance(dataset, Dataset):
        dataset = train_stage.open_training_data(loaded, dataset, store)
    return train_stage.train(dataset, training, LoggingProgress())


def evaluate(
    run: Run | Dataset | str | Path,
    *,
    split: str | None = None,
    limit: int | None = None,
    max_new_tokens: int = EvaluateSettings.max_new_tokens,
    batch_size: int = EvaluateSettings.batch_size,
    prompts: int = EvaluateSettings.prompts,
    prompt_tokens: int = EvaluateSettings.prompt_tokens,
    continuation_tokens: int = EvaluateSettings.continuation_tokens,
    samples: int = EvaluateSettings.samples,
    temperature: float = EvaluateSettings.temperature,
    seed: int = EvaluateSettings.seed,
    device: str = "auto",
) -> dict[str, Any]:
    """Score a run's model before and after its training, and return what `goldline evaluate --json` writes.

    The arguments are the keys of a recipe's `evaluate` section, which is not read here. The result is stored with the
    run, so the same call is answered at once the next time.
    """
    from goldline.tasks import train as train_stage

    settings = EvaluateSettings(
        split,
        limit,
        max_new_tokens,
        batch_size,
        prompts,
        prompt_tokens,
        continuation_tokens,
        samples,
        temperature,
        seed,
    )
    return asdict(train_stage.evaluate(_open_run(run), settings, LoggingProgress(), device))


def predict(
    run: Run | Dataset | str | Path,
    records: str | Path | Iterable[Mapping[str, object]],
    *,
    databases: str | Path | Iterable[str | Path] | None = None,
    descriptions: str | Path | Iterable[str | Path] = (),
    max_new_tokens: int = EvaluateSettings.max_new_tokens,
    batch_size: int = EvaluateSettings.batch_size,
    samples: int = EvaluateSettings.samples,
    temperature: float = EvaluateSettings.temperature,
    seed: int = EvaluateSettings.seed,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Answer dicts, a table or a file of records, as `goldline predict --json` does. Each call loads the model again.

    `databases` is a folder of SQLite databases, a PostgreSQL address, or a list, to use instead of the dataset's own.
    `descriptions` names files or folders that describe them. With several `samples`, SQL answers vote by their results.
    """
    from goldline.commands.predict import predict as predict_records
    from goldline.gold.engines.database import parse_places
    from goldline.sources.tables import is_table

    inputs: Path | Iterable[Mapping[str, object]]
    if isinstance(records, str | Path):
        inputs = Path(records)
    elif is_table(records):
        inputs = records
    else:
        inputs = list(records)
    places = [] if databases is None else parse_places(databases)
    paths = [descriptions] if isinstance(descriptions, str | Path) else descriptions
    settings = EvaluateSettings(
        max_new_tokens=max_new_tokens, batch_size=batch_size, samples=samples, temperature=temperature, seed=seed
    )
    return predict_records(
        _open_run(run),
        inputs,
        places,
        settings,
        LoggingProgress(),
        device,
        descriptions=[Path(path).expanduser() for path in paths],
    )


def prompt_dataset(dataset: Dataset, split: str = "train") -> Any:
    """Return a split's questions as a `datasets.Dataset` for TRL's GRPOTrainer, with `SqlReward` as its reward."""
    import datasets

    from goldline.loaders.prompts import prompt_table

    return datasets.Dataset(prompt_table(dataset, split), fingerprint=f"{dataset.version}-{split}-prompts")


def load_model_and_tokenizer(
    model_name: str, *, revision: str | None = None, torch_dtype: object = None
) -> tuple[Any, Any]:
    """Load a causal language model and its tokenizer from the Hub or a folder. Raise RuntimeError if either fails."""
    from goldline.training.models import loading

    return loading.load_model_and_tokenizer(model_name, revision, torch_dtype)


def _open_run(run: Run | Dataset | str | Path) -> Run:
    """Open a run. For a dataset, that is its newest run."""
    if isinstance(run, Run):
        return run
    return Run.open(run.address if isinstance(run, Dataset) else run)
