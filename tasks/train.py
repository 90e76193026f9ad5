"""train and evaluate. torch is imported only when one of these is called, so a build never loads it."""

from goldline.progress import Progress
from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run


def check_model(settings: TrainSettings, context: int) -> None:
    """Fail now if the model can't be loaded, or the device isn't there."""
    from goldline.training.models import loading as model_loading

    model_loading.check_model(settings, context)


def train(dataset: Dataset, settings: TrainSettings, progress: Progress, resume_from: Run | None = None) -> Run:
    from goldline.training import loop

    return loop.train(dataset, settings, progress, resume_from)


def evaluate(run: Run, settings: EvaluateSettings, progress: Progress, device: str = "auto") -> AnyEvaluation:
    from goldline.training.evaluation import evaluate as evaluation

    return evaluation.evaluate(run, settings, progress, device)
