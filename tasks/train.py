"""The train and evaluate stages. torch is imported only when one of them runs, so a build never loads it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from goldline.config.load import LoadedRecipe
from goldline.errors import InputError
from goldline.kinds.registry import KINDS
from goldline.lineage.seen import find_stored_evaluation
from goldline.progress import Progress
from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.run import StepMetrics
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.tasks.plan import resolve_store, resolve_train_settings


@dataclass(frozen=True)
class TrainingPlan:
    """What to train, and how to score the model."""

    settings: TrainSettings
    evaluation: EvaluateSettings | None
    """None if the model is not to be scored."""
    resume_from: Run | None

    def can_score(self, dataset: Dataset) -> bool:
        """Return whether the model is to be scored, and the dataset has a split for that."""
        return self.evaluation is not None and self.evaluation.should_score(dataset.manifest.rows)

    def find_finished_run(self, dataset: Dataset) -> Run | None:
        """Return the run of these settings on this version, if it is already trained and scored."""
        if self.resume_from:
            return None
        run = Run.of(dataset, self.settings)
        if not run.finished:
            return None
        if self.evaluation and self.can_score(dataset) and find_stored_evaluation(run, self.evaluation) is None:
            return None
        return run

    def stored_evaluation(self, run: Run, dataset: Dataset) -> AnyEvaluation | None:
        """Return the scores of a run that `find_finished_run` returned, if it has any."""
        return find_stored_evaluation(run, self.evaluation) if self.evaluation and self.can_score(dataset) else None


def plan_training(loaded: LoadedRecipe, resume_from: str | Path | None = None, score: bool = True) -> TrainingPlan:
    """Resolve the recipe's `train` and `evaluate` sections. A recipe without a `train` section is an error."""
    settings = resolve_train_settings(loaded)
    if settings is None:
        raise InputError(
            f"{loaded.locations.file}: there is no `train` section. Add one, such as `train: {{model: HUB_ID}}`."
        )
    with loaded.locations.error_context("evaluate", "samples"):
        loaded.recipe.evaluate.check_kind(loaded.recipe.kind)
    # A kind from another package has a validation loss, but no scores of its own.
    evaluation = loaded.recipe.evaluate if score and loaded.recipe.kind in KINDS else None
    return TrainingPlan(settings, evaluation, Run.open(resume_from) if resume_from else None)


def open_training_data(loaded: LoadedRecipe, address: str | Path | None, store: str | Path | None) -> Dataset:
    """Open the version at `address`, or by default the latest version of the recipe's dataset."""
    return Dataset.open(address or str(resolve_store(loaded, store) / loaded.recipe.name))


def check_model(loaded: LoadedRecipe, settings: TrainSettings, context: int, progress: Progress) -> None:
    """Fail now, instead of after a long build, if the model, the devices or a tracker can't be used."""
    with progress.bar("check the model", 1):
        from goldline.training.devices import choose_device, exclusive_use_of_torch

        with exclusive_use_of_torch(progress):
            from goldline.training.models import loading
            from goldline.training.parallel import strategy
            from goldline.training.reporting.trackers import check_trackers

            checks_by_key: dict[str, Callable[[], object]] = {
                "device": partial(choose_device, settings.device),
                "distributed": partial(strategy.check_settings, settings),
                "processes": partial(strategy.check_processes, settings),
                "report_to": partial(check_trackers, settings),
                "model": partial(loading.check_model, settings, context, progress),
            }
            for key, check in checks_by_key.items():
                with loaded.locations.error_context("train", key):
                    check()


def train(
    dataset: Dataset, plan: TrainingPlan, progress: Progress, on_step: Callable[[StepMetrics], None] | None = None
) -> Run:
    """Train a model, or resume from its last checkpoint. `on_step` is called with each step's metrics."""
    from goldline.scoring.sandboxes import check_servers
    from goldline.training import loop

    if dataset.manifest.kind == "sql" and plan.can_score(dataset):
        check_servers(dataset)  # Evaluation would find a problem with them only after the last step.
    return loop.train(dataset, plan.settings, progress, plan.resume_from, on_step=on_step)


def evaluate(
    run: Run, settings: EvaluateSettings, progress: Progress, device: str = "auto", report_to: Sequence[str] = ()
) -> AnyEvaluation:
    """Score a run's model on a held-out split, before and after its training, unless such scores are stored."""
    if stored := find_stored_evaluation(run, settings):
        return stored

    from goldline.training.devices import exclusive_use_of_torch
    from goldline.training.evaluation import evaluate as evaluation

    with exclusive_use_of_torch(progress):
        return evaluation.evaluate(run, settings, progress, device, report_to)
