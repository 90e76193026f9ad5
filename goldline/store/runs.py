"""`Run`, the class through which a training run's folder, `STORE/NAME/runs/RUN/`, is read without torch.

RUN is the objective's name and a hash of the dataset version and of the settings that affect the result. So training
again with the same data and settings finds the same folder and resumes, and any change to them starts a new run.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from goldline.config.user_code import hash_reference
from goldline.errors import InputError, MissingFileError
from goldline.locations.addresses import parse_location
from goldline.locations.checked import CHECKSUMS_FILE, DamagedFileError, verified_folder
from goldline.locations.disk import Disk
from goldline.locations.protocol import Location
from goldline.schemas.evaluations import AnyEvaluation, evaluation_from_json
from goldline.schemas.manifest import STREAM, fingerprint
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import RUNS_FOLDER, DatasetFolder, parse_address
from goldline.store.model_files import local_model_path, model_hash

# The files and folders inside a run's folder.
RECORD_FILE = "run.json"
METRICS_FILE = "metrics.jsonl"
ROLLOUTS_FILE = "episodes.jsonl"
CHECKPOINTS_FOLDER = "checkpoints"
MODEL_FOLDER = "model"
ADAPTER_FOLDER = "adapter"
EVALUATIONS = "evaluations"
TENSORBOARD_FOLDER = "tensorboard"
LOCK_FILE = ".lock/training"

CARD_FILE = "README.md"
"""The model card, in `MODEL_FOLDER`. It has no checksum, because each evaluation writes it again."""
EVALUATION_FILE = "evaluation.json"
"""The file of scores in each subfolder of `EVALUATIONS`."""


@dataclass(frozen=True)
class Run:
    """One training run. It holds only the folder's location, so each property reads the folder's current state."""

    location: Location

    def __str__(self) -> str:
        return str(self.location)

    @classmethod
    def of(cls, dataset: Dataset, settings: TrainSettings, origin: str | None = None) -> Run:
        """Return the run that trains with these settings on this version, whether or not it has started.

        If the run continues from a checkpoint of another run, `origin` is the hash of that checkpoint.
        """
        settings = settings.resolve_for_dataset(dataset.manifest.kind, dataset.manifest.layout)
        # Local code and models are identified by their content, so that moving them does not start a new run.
        if settings.sdpo and settings.sdpo.hint_function:
            function_hash = hash_reference(settings.sdpo.hint_function)
            settings = replace(settings, sdpo=replace(settings.sdpo, hint_function=function_hash))
        identity = settings.identity_fields() | {"dataset": dataset.version, "origin": origin}
        identity["context"] = settings.context_for(dataset.manifest)
        for key, model_name in (("model", settings.model), ("base", settings.base)):
            if isinstance(model_name, str) and (path := local_model_path(model_name)):
                identity[key] = model_hash(path)
        return cls(dataset.home.location / RUNS_FOLDER / f"{settings.objective}-{fingerprint(identity)[:12]}")

    @classmethod
    def open(cls, address: str | Path) -> Run:
        """Open a run, given its folder or its `model` folder. Given a dataset's address, open its newest run."""
        location = parse_location(address)
        if not location.remote:
            location = Disk(location.local.resolve())
        if cls(location).started:
            return cls(location)
        if location.name == MODEL_FOLDER and cls(location.parent).started:
            return cls(location.parent)

        folder, version = parse_address(address)
        if not folder.versions():
            raise MissingFileError(
                f"{address}: there is no run here. Name a run as STORE/NAME/runs/RUN, or a dataset's newest run "
                "as STORE/NAME."
            )
        runs = runs_of(Dataset.open(address)) if version else runs_in(folder)
        if not runs:
            raise InputError(f"{address}: the dataset has no run yet. Start one with `goldline train RECIPE`.")
        return runs[-1]

    @property
    def address(self) -> str:
        """`STORE/NAME/runs/RUN`, which the commands and `goldline.evaluate` take."""
        return str(self.location)

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def path(self) -> Path:
        """The run's local folder. For a run in a bucket, it holds copies of the files that this machine has used."""
        return self.location.local

    @property
    def metrics_path(self) -> Path:
        return self.path / METRICS_FILE

    @property
    def rollouts_path(self) -> Path:
        """The local file in which reinforcement learning logs its rollouts."""
        return self.path / ROLLOUTS_FILE

    @property
    def checkpoints(self) -> Path:
        """The local folder of the run's checkpoints."""
        return self.path / CHECKPOINTS_FOLDER

    @property
    def model(self) -> Path:
        """The local folder of the final model. A model in a bucket is downloaded and verified first."""
        if self.location.remote:
            (self.location / MODEL_FOLDER / CARD_FILE).download(self.verify_model() / CARD_FILE)
        return self.path / MODEL_FOLDER

    def verify_model(self) -> Path:
        """Return the local folder of the final model. Raises `DamagedFileError` if a file differs from its checksum."""
        try:
            return verified_folder(self.location / MODEL_FOLDER)
        except DamagedFileError as error:
            raise DamagedFileError(
                f"{error} Remove {self.location / MODEL_FOLDER}, and train again from the last checkpoint."
            ) from None

    @property
    def started(self) -> bool:
        """Whether training has written the run's `run.json`."""
        return (self.location / RECORD_FILE).read() is not None

    @property
    def finished(self) -> bool:
        """Whether training has ended, and the final model is still there."""
        return self.started and self.record.finished and bool((self.location / MODEL_FOLDER).list_files())

    @property
    def in_training(self) -> bool:
        """Whether a process is training this run right now."""
        return bool((self.location / LOCK_FILE).parent.held_locks())

    @property
    def record(self) -> RunRecord:
        """The content of `run.json`: the run's settings and its progress."""
        file = self.location / RECORD_FILE
        return RunRecord.from_json(_read_text(file), str(file))

    @property
    def parent(self) -> Run | None:
        """The run whose final model this one started from under `continue_from`. Its folder may be gone by now."""
        name = self.record.continued_from
        return Run(self.location.parent / name) if name else None

    def save_record(self, record: RunRecord) -> None:
        (self.location / RECORD_FILE).write(record.to_json())

    def dataset(self) -> Dataset:
        """Open the dataset version that the run was trained on.

        The dataset is looked for above the run's own folder, so this also works in a copy of the store.
        """
        record = self.record
        folder = DatasetFolder(self.location.parent.parent)
        if record.dataset_version not in folder.versions():
            raise MissingFileError(
                f"{self}: the run's dataset, {record.dataset}@{record.dataset_version}, is not in "
                f"{folder}. Keep the run in the `runs` folder of a copy of that dataset."
            )
        return Dataset(folder, folder.manifest(record.dataset_version))

    def metrics(self) -> list[StepMetrics]:
        """Return the metrics of each step that has been trained so far."""
        file = self.location / METRICS_FILE
        # Text after the last line break is incomplete: it is being written, or the run was killed while writing it.
        lines = _read_text(file).split("\n")[:-1]
        return [StepMetrics.from_json(line, f"{file}:{number}") for number, line in enumerate(lines, start=1)]

    def evaluation_folder(self, settings: EvaluateSettings) -> Location:
        """Return the folder for the scores, answers and prediction files of an evaluation with these settings."""
        dataset = self.dataset()
        split = settings.choose_split(dataset.manifest.rows)
        if split is None:
            wanted_split = settings.split or "test or validation"
            raise InputError(
                f"{dataset.address}: there are no {wanted_split} rows to score. In the recipe, give the split a "
                "share under `split`, or pin a source to it."
            )
        if dataset.manifest.layout == STREAM:
            generation = f"{settings.prompts}-{settings.prompt_tokens}-{settings.continuation_tokens}"
        else:
            generation = str(settings.max_new_tokens)
        settings.check_kind(dataset.manifest.kind)
        if settings.samples > 1:
            generation += f"-vote-{settings.samples}-{float(settings.temperature)}-{settings.seed}"
        return self.location / EVALUATIONS / f"{split}-{settings.limit or 'all'}-{generation}"

    def evaluation(self, settings: EvaluateSettings) -> AnyEvaluation | None:
        """Return the stored result of an evaluation with these settings, or None if there is no intact one."""
        return _read_evaluation(self.evaluation_folder(settings))

    def evaluations(self) -> list[AnyEvaluation]:
        """Return the results of all the run's intact evaluations, oldest first."""
        return list(self.evaluations_by_name().values())

    def evaluations_by_name(self) -> dict[str, AnyEvaluation]:
        """Return the same results by the names of their folders, which spell out their settings."""
        folders = _find_subfolders_with(CHECKSUMS_FILE, self.location / EVALUATIONS)
        return {folder.name: evaluation for folder in folders if (evaluation := _read_evaluation(folder))}

    def remove_evaluations(self) -> None:
        """Remove the stored scores. Their checksums go first, so that no part of one can pass as finished."""
        folder = self.location / EVALUATIONS
        keys = [entry.key for entry in folder.list_files()]
        folder.remove(key for key in keys if key.endswith(CHECKSUMS_FILE))
        folder.remove(keys)


def runs_of(dataset: Dataset) -> list[Run]:
    """List the runs that were trained on this version, the most recently trained last."""
    return [run for run in runs_in(dataset.home) if run.record.dataset_version == dataset.version]


def runs_in(folder: DatasetFolder) -> list[Run]:
    """List the runs of all the versions of a dataset, the most recently trained last."""
    return [Run(location) for location in _find_subfolders_with(RECORD_FILE, folder.location / RUNS_FOLDER)]


def _find_subfolders_with(file_name: str, parent: Location) -> list[Location]:
    """List the subfolders that are not hidden and directly hold a file of this name, the oldest file first."""
    subfolders = []
    for entry in sorted(parent.list_files(), key=lambda entry: entry.modified):
        subfolder, _, path_inside = entry.key.partition("/")
        if path_inside == file_name and not subfolder.startswith("."):
            subfolders.append(parent / subfolder)
    return subfolders


def _read_evaluation(folder: Location) -> AnyEvaluation | None:
    """Return the scores in a folder, or None if they are unfinished or don't match their checksum."""
    file = folder / EVALUATION_FILE
    content = file.read()
    if content is None or hashlib.sha256(content.data).hexdigest() not in _read_text(folder / CHECKSUMS_FILE):
        return None
    return evaluation_from_json(content.text, str(file))


def _read_text(file: Location) -> str:
    """Return a file's text, or an empty string if the file does not exist."""
    content = file.read()
    return content.text if content else ""
