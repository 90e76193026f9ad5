"""Choose the *parent* of a run: the earlier run whose final model it starts from under `continue_from: previous`.

The parent is chosen when the run first starts, and kept in `run.json`. It doesn't affect the run's name, so the
same settings on the same version always mean the same run, which resumes or is found finished like any other.
"""

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import RUNS_FOLDER, DatasetFolder
from goldline.store.model_files import local_model_path, model_hash
from goldline.store.runs import Run, runs_in


def find_parent(
    run: Run, dataset: Dataset, settings: TrainSettings, resumed_run: Run | None, progress: Progress
) -> Run | None:
    """Return the run's parent, or None if it starts from `settings.model`. `resumed_run` is `--resume-from`'s."""
    if run.started:
        parent = run.parent
    elif resumed_run:
        parent = _inherit_parent(resumed_run, dataset, settings)
    elif settings.continue_from is None:
        parent = None
    elif settings.sft_first:
        parent = Run.of(dataset, settings.first_stage())  # That stage has continued from the previous run.
    else:
        parent = _choose_parent(dataset, settings, progress)
    if parent and not parent.finished:
        raise InputError(
            f"{run} starts from the final model of {parent}, which is not there. Copy that run here, or remove "
            "this one to start again from another."
        )
    return parent


def list_finished_runs(folder: DatasetFolder) -> list[Run]:
    """List a dataset's finished runs in the order in which they started, so that a slow run can't overtake a newer one.

    The runs of earlier releases have no start time. They come first, in the order in which they finished.
    """
    return sorted((run for run in runs_in(folder) if run.finished), key=lambda run: run.record.started_at or 0)


def get_original_commit(record: RunRecord) -> str | None:
    """Return the commit or hash of the run's `train.model`, if the record has it."""
    return record.original_commit if record.continued_from or record.settings.sft_first else record.model_commit


def _choose_parent(dataset: Dataset, settings: TrainSettings, progress: Progress) -> Run | None:
    """Return the last finished run that can be continued, and say why if that isn't the last of all."""
    finished, rules = list_finished_runs(dataset.home), _ParentRules(dataset, settings)
    parent = next((run for run in reversed(finished) if rules.find_obstacle(run) is None), None)
    start = f"Continuing from {parent.name}." if parent else "Starting from `train.model`."
    if not finished:
        progress.log(f"{dataset.name} has no finished run yet. {start}")
    elif parent == finished[-1]:
        progress.log(start)
    else:
        last = finished[-1]
        progress.warn(f"The last finished run, {last.name}, can't be continued: {rules.find_obstacle(last)}. {start}")
    return parent


def _inherit_parent(resumed_run: Run, dataset: Dataset, settings: TrainSettings) -> Run | None:
    """Return the parent of a run whose checkpoint is resumed, since a checkpoint lacks the frozen weights."""
    parent = resumed_run.parent
    if parent is None:
        return None
    advice = "Give its `model` folder as `train.model` instead of using --resume-from."
    if resumed_run.record.dataset != dataset.name:
        raise InputError(f"{resumed_run} continues a run of another dataset. {advice}")
    if not _ParentRules(dataset, settings).has_same_model(resumed_run.record):
        raise InputError(f"{resumed_run} began from another `train.model`. {advice}")
    return Run(dataset.home.location / RUNS_FOLDER / parent.name)


class _ParentRules:
    """Decides whether a run with these settings, on this version, can continue from an earlier run."""

    def __init__(self, dataset: Dataset, settings: TrainSettings) -> None:
        self._dataset = dataset
        self._settings = settings
        self._versions = dataset.home.versions()
        self._held = {f"{dataset.name}@{version}" for version in dataset.home.holds() if version != dataset.version}
        path = local_model_path(settings.model) if isinstance(settings.model, str) else None
        # With a `base`, a run's commit covers both models' files, so they are compared by name.
        self._model_hash = model_hash(path) if path and settings.base is None else None

    def find_obstacle(self, run: Run) -> str | None:
        """Return why the run can't be the parent, as a clause, or None if it can."""
        record = run.record
        if not self.has_same_model(record):
            return "it began from another `train.model`"
        if record.dataset_version not in self._versions:
            return f"its version, {record.dataset_version}, is not in this store"
        if run.dataset().manifest.tokenizer.sha256 != self._dataset.manifest.tokenizer.sha256:
            return "it was trained with another tokenizer"
        for name in record.lineage or [f"{record.dataset}@{record.dataset_version}"]:
            if name in self._held:
                return f"it was trained on {name}, which is held back"
        return None

    def has_same_model(self, record: RunRecord) -> bool:
        """Return whether the run, or its oldest ancestor, began from this model. A local one is known by its files."""
        old, new = record.settings, self._settings
        if (old.revision, old.base, old.overrides or {}) != (new.revision, new.base, new.overrides or {}):
            return False
        if self._model_hash and (commit := get_original_commit(record)):
            return commit == self._model_hash
        return old.model == new.model
